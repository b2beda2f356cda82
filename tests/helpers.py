import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from domain_adapt.checkpoint.building import build_model
from domain_adapt.checkpoint.weights import read_weights
from domain_adapt.config.io import load_config
from domain_adapt.methods import CONFIGS

ROOT = Path(__file__).parents[1]
TRAIN_NET = [sys.executable, str(ROOT / "projects/DomainAdapt/train_net.py")]
DOMAINADAPT = [sys.executable, "-m", "domain_adapt"]
SHARED = ROOT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data is not here")

TINY = [
    *("MODEL.TIMM.NAME", "test_resnet", "MODEL.TIMM.PRETRAINED", "False", "MODEL.DEVICE", "cpu"),
    *("MODEL.FPN.OUT_CHANNELS", "32", "MODEL.FPN.NORM", "", "MODEL.BACKBONE.FREEZE_AT", "0"),
    *("SOLVER.IMS_PER_BATCH", "2", "MODEL.PRECISION", "fp32"),
    *("MODEL.DUNIT.WIDTH", "2", "MODEL.DUNIT.BLOCKS", "1", "MODEL.DUNIT.CROP_SIZE", "16"),
    *("MODEL.DUNIT.CRITIC", "", "ADAPT.PRETRAINED", ""),
    *("ADAPT.PIXEL.WIDTH", "8", "ADAPT.IMAGE.WIDTH", "8", "ADAPT.BACKGROUND_SCORE", "0.0101"),
]
# Lets an untrained detector label the target, and calls for a labeller in any run.
EAGER = [
    *("MODEL.RETINANET.SCORE_THRESH_TEST", "0", "TEST.DETECTIONS_PER_IMAGE", "3"),
    *("ADAPT.TEACHER.THRESHOLD_FLOOR", "0", "ADAPT.LABELLER.MIN_STEPS", "1"),
    *("ADAPT.LABELLER.BELOW", "1e9", "ADAPT.LABEL_AFTER", "0", "ADAPT.GUARD.MIN_AP50", "0"),
]
TINY_LABELLER = f"""
_BASE_: {json.dumps(str(CONFIGS / "Labeller-DINOv2.yaml"))}
MODEL:
  TIMM: {{NAME: test_vit, PRETRAINED: false}}
  RETINANET: {{SCORE_THRESH_TEST: 0.0}}
INPUT: {{REUSE: 2}}
"""
STOCK_BACKBONE = [
    *("MODEL.BACKBONE.NAME", "build_retinanet_resnet_fpn_backbone", "MODEL.RESNETS.DEPTH", 18),
    *("MODEL.RESNETS.RES2_OUT_CHANNELS", 64, "MODEL.RESNETS.OUT_FEATURES", "[res3, res4, res5]"),
]


def tiny_model(config, *opts, classes="abc"):
    """An untrained model in train mode. SSD has no tiny form."""
    small = (
        ["MODEL.TIMM.PRETRAINED", False, "MODEL.PRECISION", "fp32"]
        if "ssd" in config.lower()
        else TINY
    )
    return build_model(
        load_config(config, [*small, "MODEL.DEVICE", "cpu", *opts]), classes, None
    ).train()


def record(boxes=(), classes=(), size=(96, 128), ignore=()):
    instances = Instances(
        size,
        gt_boxes=Boxes(torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)),
        gt_classes=torch.tensor(classes, dtype=torch.int64),
    )
    image = torch.randint(256, (3, *size), dtype=torch.uint8)
    return {
        "image": image,
        "plain_image": image,
        "instances": instances,
        "ignore_regions": torch.tensor(ignore, dtype=torch.float32).reshape(-1, 4),
        "epoch": 0,
        "colors": torch.tensor([[127.5] * 3, [74.0] * 3]),
    }


def assert_same_weights(first, second):
    first, second = (read_weights(str(run / "model_final.pth")).state for run in (first, second))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def save_image(path, size=(40, 30), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path, **options)
    return path


def coco_content(boxes=((4, 6, 10, 12),), name="a.jpg", size=(40, 30)):
    return {
        "images": [{"id": 1, "file_name": name, "width": size[0], "height": size[1]}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [
            {"id": index, "image_id": 1, "category_id": 2, "bbox": list(box)}
            for index, box in enumerate(boxes)
        ],
    }


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def voc_xml(objects=(("dog", 5, 7, 14, 18),), size=(40, 30), extra=""):
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    elements = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for name, x1, y1, x2, y2 in objects
    )
    return f"<annotation><filename>stale.jpg</filename>{stated}{elements}</annotation>"


def named_boxes(images):
    """(class, x1, y1, x2, y2) for each object."""
    return [(images.class_names[b["label"]], *b["xyxy"].round(3).tolist()) for b in images.objects]
