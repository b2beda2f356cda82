"""One training step, from JPEG files for all but torchvision, which has no loader."""

import time
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultTrainer
from detectron2.utils.events import EventStorage
from torchvision.models.detection import ssd300_vgg16

from domain_adapt import host
from domain_adapt.config.io import load_config
from domain_adapt.data.catalog import load_labelled
from domain_adapt.data.loading import TrainingBatches
from domain_adapt.engine.trainer import Trainer
from domain_adapt.inference import translators
from domain_adapt.modeling import Detector
from domain_adapt.modeling.translation.networks import InstanceNorm
from domain_adapt.recipes.run import Run
from domain_adapt.recipes.stages import list_stages
from domain_adapt.recipes.stages.training import TrainDetector

from . import Work
from .scenes import RETINANET, Scene

_IMAGES = 16


def _trainer(scene: Scene, config: Any, *opts: Any, stage: int = 0) -> Trainer:
    host.keep_freed_memory()
    data = ["DATASETS.TRAIN", scene.images(_IMAGES), "DATASETS.TARGET", scene.images(_IMAGES)]
    quiet = [
        "DATASETS.TEST",
        (),
        "OUTPUT_DIR",
        scene.folder / "unused",
        "MODEL.TIMM.PRETRAINED",
        False,
    ]
    run = Run(load_config(config, [*data, *quiet, *opts]))
    stages = [each for each in list_stages(run.cfg, 10**6) if isinstance(each, TrainDetector)]
    trainer = stages[stage].trainer(run.new_state(run.cfg))
    trainer.iter = trainer.steps[-1000]  # where every term is on
    return trainer


def _step_of(trainer: Any) -> Work:
    def step() -> None:
        with EventStorage(1) as trainer.storage:
            trainer.run_step()

    return step


def _our_formats(model: torch.nn.Module, backbone: torch.nn.Module) -> Any:
    """Gives a peer our memory format, and returns the context for our precision."""
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    backbone.register_forward_pre_hook(
        lambda _, x: x[0].contiguous(memory_format=torch.channels_last)
    )
    device = torch.device(host.default_device())
    precision = host.choose_precision("auto", device)
    return nullcontext() if precision == torch.float32 else torch.autocast(device.type, precision)


def our_ssd(scene: Scene, method: str) -> Work:
    batch = scene.batch if method == "source-only" else scene.batch // 2  # of each domain
    opts = ["SOLVER.BASE_LR", 1e-8, "SOLVER.IMS_PER_BATCH", batch]
    return _step_of(_trainer(scene, f"ssd300/{method}.yaml", *opts))


def torchvision_ssd(scene: Scene, our_formats: bool = False) -> Work:
    device = host.default_device()
    cfg = load_config("Base-SSD300.yaml", ["SOLVER.IMS_PER_BATCH", scene.batch])
    records = TrainingBatches(cfg, {"source": load_labelled(scene.images(_IMAGES))})[0]["source"]
    pixels = [record["image"].contiguous().to(device) / 255 for record in records]
    truths = [record["instances"].to(device) for record in records]
    targets = [{"boxes": t.gt_boxes.tensor, "labels": t.gt_classes + 1} for t in truths]
    model = ssd300_vgg16(weights_backbone=None, num_classes=scene.classes + 1).to(device)
    precision = _our_formats(model, model.backbone) if our_formats else nullcontext()
    optimizer = torch.optim.SGD(model.parameters(), 1e-8, momentum=0.9, weight_decay=5e-4)

    def step() -> None:
        optimizer.zero_grad()
        with precision:
            losses = model(pixels, targets)
        sum(losses.values()).backward()
        optimizer.step()

    return step


def our_retinanet(scene: Scene) -> Work:
    return _step_of(
        _trainer(scene, RETINANET, *scene.retinanet_opts(), "INPUT.SCALE_JITTER", (1, 1))
    )


def detectron2_retinanet(scene: Scene, our_formats: bool = False) -> Work:
    cfg, folder = scene.retinanet(), scene.images(_IMAGES)
    register_coco_instances("scene", {}, str(folder / "annotations.json"), str(folder))
    cfg.DATASETS.TRAIN, cfg.OUTPUT_DIR = ("scene",), str(scene.folder)
    with patch("detectron2.engine.defaults.setup_logger"):
        trainer = DefaultTrainer(cfg)
    trainer.resume_or_load(resume=False)
    if our_formats:
        trainer.model.forward = _within(
            _our_formats(trainer.model, trainer.model.backbone), trainer.model.forward
        )
    return _step_of(trainer)


def _within(context: Any, function: Any) -> Any:
    def wrapped(*arguments: Any) -> Any:
        with context:
            return function(*arguments)

    return wrapped


def make_plain() -> None:
    """Leaves this process our networks in stock fp32 PyTorch, with none of our speed-ups."""
    patch.object(torch, "channels_last", torch.contiguous_format).start()
    patch.object(host, "keep_freed_memory", lambda: None).start()
    patch.object(Detector, "fast_math", lambda _: nullcontext()).start()
    patch.object(translators, "map_on_cores", lambda work, items, _: map(work, items)).start()
    patch.object(InstanceNorm, "forward", lambda _, maps: F.instance_norm(maps)).start()


def dunit_trainer(scene: Scene) -> Trainer:
    """The small config on the small scene, and the paper's with one pair of images on the other."""
    if scene.classes == 1:
        return _trainer(scene, "methods/dunit.yaml", stage=1)
    translator, adapt = load_config("dunit/dunit.yaml").ADAPT.STAGES
    translator["OPTS"] += ["SOLVER.IMS_PER_BATCH", scene.batch // 2]
    return _trainer(scene, "dunit/dunit.yaml", "ADAPT.STAGES", [translator, adapt])


def dunit(scene: Scene, plain: bool = False) -> Work:
    if plain:
        make_plain()
    return _step_of(dunit_trainer(scene))


def data_wait(scene: Scene) -> float:
    """The share of the small detector's steps that goes on waiting for strongly augmented data."""
    trainer = _trainer(scene, "methods/source-only.yaml")
    _step_of(trainer)()
    with EventStorage() as trainer.storage:
        started = time.perf_counter()
        for _ in range(10):
            trainer.run_step()
        return (
            10 * trainer.storage.history("data_time").global_avg() / (time.perf_counter() - started)
        )
