"""Commands on a folder, from loading the weights to writing the last file."""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import cv2
import numpy as np
import torch
from detectron2.engine import DefaultPredictor
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from PIL import Image
from torchvision.io import decode_image
from torchvision.models.detection import ssd300_vgg16

import domain_adapt
from domain_adapt import host
from domain_adapt.checkpoint.building import build_model
from domain_adapt.checkpoint.weights import save_detector
from domain_adapt.config.io import load_config
from domain_adapt.data.video import video_writer

from . import Work
from .scenes import RETINANET, Scene
from .training import dunit_trainer, make_plain

_DETR = "facebook/detr-resnet-50"


def _folder(scene: Scene) -> Path:
    return scene.images(4 * scene.batch)


def _output(scene: Scene) -> Path:
    return Path(tempfile.mkdtemp(dir=scene.folder))


def _video(scene: Scene) -> Path:
    with video_writer(file := _output(scene) / "clip.mp4", 25, scene.size) as writer:
        for image in _folder(scene).glob("*.jpg"):
            writer.write(np.asarray(Image.open(image)))
    return file


def our_retinanet(scene: Scene, on_video: bool = False, format: str | None = None) -> Work:
    weights, opts = scene.folder / "retinanet.pth", scene.retinanet_opts()
    options = {"config_file": RETINANET, "classes": scene.class_names, "opts": opts}
    images = _video(scene) if on_video else _folder(scene)
    return lambda: domain_adapt.predict(images, weights, _output(scene), format=format, **options)


def default_predictor(scene: Scene) -> Work:
    cfg = scene.retinanet()

    def predict() -> None:
        predictor, rows = DefaultPredictor(cfg), []
        for index, file in enumerate(_folder(scene).glob("*.jpg")):
            found = predictor(cv2.imread(str(file)))["instances"]
            rows += instances_to_coco_json(found.to("cpu"), index)
        (_output(scene) / "predictions.json").write_text(json.dumps(rows))

    return predict


def default_predictor_on_video(scene: Scene) -> Work:
    """It draws nothing."""
    cfg, file = scene.retinanet(), _video(scene)

    def predict() -> None:
        predictor, capture, rows = DefaultPredictor(cfg), cv2.VideoCapture(str(file)), []
        with video_writer(_output(scene) / "copy.mp4", 25, scene.size) as writer:
            while (frame := capture.read()[1]) is not None:
                rows += instances_to_coco_json(predictor(frame)["instances"].to("cpu"), 0)
                writer.write(frame)
        (_output(scene) / "predictions.json").write_text(json.dumps(rows))

    return predict


def our_ssd(scene: Scene) -> Work:
    cfg, weights = (
        load_config("Base-SSD300.yaml", ["MODEL.TIMM.PRETRAINED", False]),
        _output(scene) / "ssd.pth",
    )
    save_detector(
        weights, build_model(cfg, scene.class_names, None).detector, cfg, scene.class_names
    )
    return lambda: domain_adapt.predict(_folder(scene), weights, _output(scene))


def torchvision_ssd(scene: Scene) -> Work:
    def build() -> torch.nn.Module:
        return ssd300_vgg16(weights_backbone=None, num_classes=scene.classes + 1).eval()

    device, weights = host.default_device(), _output(scene) / "ssd.pth"
    torch.save(build().state_dict(), weights)

    @torch.no_grad()
    def predict() -> None:
        model, rows = build().to(device), []
        model.load_state_dict(torch.load(weights))
        for file in _folder(scene).glob("*.jpg"):
            (found,) = model([decode_image(str(file)).to(device) / 255])
            rows.append({key: values.tolist() for key, values in found.items()})
        (_output(scene) / "predictions.json").write_text(json.dumps(rows))

    return predict


def our_detr(scene: Scene) -> Work:
    import_module("transformers.models.detr.modeling_detr")
    return lambda: domain_adapt.predict(scene.images(4), _DETR, _output(scene))


def transformers_pipeline(scene: Scene) -> Work:
    import_module("transformers.models.detr.modeling_detr")
    pipeline = import_module("transformers").pipeline

    def predict() -> None:
        rows = pipeline("object-detection", _DETR)([*map(str, scene.images(4).glob("*.jpg"))])
        (_output(scene) / "predictions.json").write_text(json.dumps(rows))

    return predict


def translate(scene: Scene, plain: bool = False) -> Work:
    if plain:
        make_plain()
    trainer, weights = dunit_trainer(scene), _output(scene) / "translator.pth"
    save_detector(
        weights,
        trainer.model.detector,
        trainer.cfg,
        scene.class_names,
        translator=trainer.model.get_submodule("translator"),
    )
    return lambda: domain_adapt.translate(_folder(scene), weights, _output(scene))


def check(scene: Scene) -> Work:
    def first_check() -> None:
        os.environ["XDG_CACHE_HOME"] = str(_output(scene))
        domain_adapt.check(scene.images(2 * scene.scored))

    return first_check


def pillow(scene: Scene) -> Work:
    files = list(scene.images(2 * scene.scored).glob("*.jpg"))

    def decode() -> None:
        for file in files:
            with Image.open(file) as image:
                image.load()

    return decode


def seconds_to_answer(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run(
        [Path(sys.executable).with_name("domainadapt"), *arguments],
        capture_output=True,
        check=False,
    )
    return time.perf_counter() - started
