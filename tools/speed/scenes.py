"""Generated inputs. Pixels and weights are random: speed needs nothing of them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import detectron2
import numpy as np
import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.modeling import build_model
from PIL import Image

from domain_adapt import host
from domain_adapt.data.formats.coco import as_coco
from domain_adapt.data.image_set import BOX
from domain_adapt.files import write_json

RETINANET = (
    Path(detectron2.__file__).parent / "model_zoo/configs/COCO-Detection/retinanet_R_50_FPN_1x.yaml"
)
_DISTINCT_PICTURES = 16


@dataclass(frozen=True)
class Scene:
    folder: Path
    size: tuple[int, int]  # width, height
    classes: int
    boxes: int  # an image
    batch: int
    scored: int  # images, for AP; `check` reads twice as many

    @property
    def class_names(self) -> list[str]:
        return [f"class{label}" for label in range(self.classes)]

    def random_boxes(self, images: int) -> np.ndarray:
        rng, table = np.random.default_rng(0), np.zeros(images * self.boxes, BOX)
        table["image"] = np.arange(len(table)) // self.boxes
        table["label"] = np.arange(len(table)) % self.classes
        corners = rng.uniform(0, 0.6, (len(table), 2))
        shares = np.hstack([corners, corners + rng.uniform(0.05, 0.4, corners.shape)])
        table["xyxy"] = (shares * np.tile(self.size, 2)).round()
        table["area"] = (table["xyxy"][:, 2:] - table["xyxy"][:, :2]).prod(axis=1)
        return table

    def images(self, count: int) -> Path:
        """A folder of JPEG files, with annotations.json."""
        folder = self.folder / str(count)
        if not folder.exists():
            folder.mkdir(parents=True)
            names, rng = [f"{index}.jpg" for index in range(count)], np.random.default_rng(0)
            for index, name in enumerate(names):
                if index < _DISTINCT_PICTURES:
                    blobs = rng.integers(
                        256, size=(self.size[1] // 8, self.size[0] // 8, 3), dtype=np.uint8
                    )
                    Image.fromarray(blobs).resize(self.size).save(folder / name, quality=90)
                else:
                    os.link(folder / names[index % _DISTINCT_PICTURES], folder / name)
            sizes = np.tile(self.size, (count, 1))
            content = as_coco(names, sizes, self.class_names, self.random_boxes(count))
            write_json(folder / "annotations.json", content, None)
        return folder

    def retinanet_opts(self) -> list[Any]:
        """For Detectron2's own RetinaNet-R50 config, at the images' size."""
        settings = {
            "MODEL.WEIGHTS": str(self.folder / "retinanet.pth"),
            "MODEL.DEVICE": host.default_device(),
            "MODEL.RETINANET.NUM_CLASSES": self.classes,
            "MODEL.PIXEL_STD": [57.0] * 3,
            "INPUT.MIN_SIZE_TRAIN": (self.size[1],),
            "INPUT.MIN_SIZE_TEST": self.size[1],
            "SOLVER.IMS_PER_BATCH": self.batch,
            "SOLVER.BASE_LR": 1e-8,
        }
        return [word for pair in settings.items() for word in pair]

    def retinanet(self) -> CfgNode:
        """That config in Detectron2's hands. Its weights are written if need be."""
        cfg = get_cfg()
        cfg.merge_from_file(str(RETINANET))
        cfg.merge_from_list(self.retinanet_opts())
        if not Path(cfg.MODEL.WEIGHTS).exists():
            torch.manual_seed(0)
            state = build_model(cfg).state_dict()
            for key in state:
                if key.endswith("conv3.norm.weight"):  # or an untrained ResNet-50 overflows
                    state[key] *= 0.2
            self.folder.mkdir(parents=True, exist_ok=True)
            torch.save({"model": state}, cfg.MODEL.WEIGHTS)
        return cfg


def scenes(folder: Path, batch: int) -> dict[str, Scene]:
    return {
        "small": Scene(folder / "small", (320, 256), classes=1, boxes=2, batch=batch, scored=500),
        "large": Scene(
            folder / "large", (640, 480), classes=80, boxes=30, batch=batch, scored=5000
        ),
    }
