"""What a user would do in place of adapting: train on the source with a library's own trainer.

Each function leaves a detector at every mark of `clock`.
"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultTrainer, hooks

from benchmark_accuracy import write_labels
from domain_adapt.config.io import load_config
from domain_adapt.data.catalog import load_labelled

_DETR, _DETR_SIZE = "facebook/detr-resnet-50", {"shortest_edge": 480, "longest_edge": 800}
_ENDLESS = 10**6


class Clock:
    """Calls for a detector as each of `marks`, in minutes, passes."""

    def __init__(self, marks: Sequence[float], folder: Path) -> None:
        self.left, self.folder = sorted(marks), folder
        self.started = time.perf_counter()
        self.saved: list[dict[str, Any]] = []

    def after_step(self, steps: int, save: Callable[[Path], None]) -> None:
        """Raises StopIteration after the last mark."""
        if (minutes := (time.perf_counter() - self.started) / 60) >= self.left[0]:
            save(place := self.folder / f"{self.left.pop(0):g}")
            self.saved.append({"minutes": minutes, "steps": steps, "place": place})
        if not self.left:
            raise StopIteration


def transformers_trainer(source: Path, clock: Clock) -> None:
    """The recipe of the library's guide to object detection, at a constant rate."""
    images = load_labelled(source)
    processor = transformers.AutoImageProcessor.from_pretrained(_DETR, size=_DETR_SIZE)
    model = transformers.AutoModelForObjectDetection.from_pretrained(
        _DETR, id2label=dict(enumerate(images.class_names)), ignore_mismatched_sizes=True
    )

    def annotations(index: int) -> dict[str, Any]:
        rows = images.objects[images.objects["image"] == index]
        boxes = np.hstack([rows["xyxy"][:, :2], rows["xyxy"][:, 2:] - rows["xyxy"][:, :2]])
        objects = [
            {"bbox": box, "category_id": label, "area": box[2] * box[3]}
            for box, label in zip(boxes.tolist(), rows["label"].tolist(), strict=True)
        ]
        return {"image_id": index, "annotations": objects}

    def collate(rows: list[int]) -> Any:
        pixels, labels = [*map(images.image, rows)], [*map(annotations, rows)]
        return dict(processor(images=pixels, annotations=labels, return_tensors="pt"))

    def save(place: Path) -> None:
        model.save_pretrained(place)
        processor.save_pretrained(place)

    class Marks(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            clock.after_step(state.global_step, save)

    arguments = transformers.TrainingArguments(
        str(clock.folder),
        max_steps=_ENDLESS,
        per_device_train_batch_size=2,
        learning_rate=5e-5,
        lr_scheduler_type="constant",
        weight_decay=1e-4,
        max_grad_norm=0.01,
        save_strategy="no",
        remove_unused_columns=False,
        disable_tqdm=True,
    )
    rows = list(range(len(images)))
    transformers.Trainer(model, arguments, collate, rows, callbacks=[Marks()]).train()


def default_trainer(source: Path, clock: Clock) -> None:
    """It gets our small Faster R-CNN: a ResNet-50 would make too few steps to learn anything."""
    images = load_labelled(source)
    labels = write_labels(clock.folder / "source.json", images)
    register_coco_instances(str(labels), {}, str(labels), "")
    settings = {
        "MODEL.META_ARCHITECTURE": "GeneralizedRCNN",
        "MODEL.ROI_HEADS.NUM_CLASSES": len(images.class_names),
        "MODEL.CLASS_NAMES": list(images.class_names),
        "DATASETS.TRAIN": (str(labels),),
        "DATALOADER.NUM_WORKERS": 0,
        "INPUT.MIN_SIZE_TRAIN": (288, 320, 352, 384),
        "INPUT.MIN_SIZE_TEST": 384,
        "SOLVER.BASE_LR": 0.01,
        "SOLVER.WEIGHT_DECAY": 1e-4,
        "SOLVER.WARMUP_ITERS": 100,
        "SOLVER.MAX_ITER": _ENDLESS,
        "OUTPUT_DIR": clock.folder,
    }
    cfg = load_config("Base-FasterRCNN-R18.yaml", [x for pair in settings.items() for x in pair])
    trainer = DefaultTrainer(cfg)

    def save(place: Path) -> None:
        place.mkdir(exist_ok=True)
        torch.save({"model": trainer.model.state_dict()}, place / "model.pth")
        (place / "config.yaml").write_text(cfg.dump())

    trainer.register_hooks(
        [hooks.CallbackHook(after_step=lambda t: clock.after_step(t.iter, save))]
    )
    trainer.train()
