import numpy as np
import pytest
from PIL import Image

from domain_adapt.config.io import load_config
from domain_adapt.data.augmentation import ViewAugmentation
from domain_adapt.data.catalog import load_labelled
from domain_adapt.data.decoded import DecodedImages
from domain_adapt.data.pasting import Paster
from helpers import coco_content, write

OPTS = ["INPUT.TRAIN_SIZE", (96, 128), "INPUT.MIN_SIZE_TEST", 64, "INPUT.COLOR_JITTER", 0]


@pytest.fixture
def paster(tmp_path):
    """Of nine red dogs and one green cat, on black."""
    boxes = [(4 + 20 * index, 4, 12, 16) for index in range(9)] + [(170, 44, 30, 20)]
    content, image = coco_content(boxes, "a.png", (200, 64)), Image.new("RGB", (200, 64))
    content["annotations"][-1]["category_id"] = 1
    for index, (x, y, width, height) in enumerate(boxes):
        image.paste("red" if index < 9 else "lime", (x, y, x + width, y + height))
    image.save(tmp_path / "a.png")
    images = load_labelled(write(tmp_path / "labels.json", content))
    augmentation = ViewAugmentation.from_config(load_config("methods/auto.yaml", OPTS))
    return Paster(images, augmentation, DecodedImages())


def paste(paster, count, seed):
    pixels = np.zeros((96, 128, 3), np.uint8)
    return pixels, paster(pixels, paster.images.boxes[:0], count, np.random.default_rng(seed))


def test_a_pasted_box_fits_its_object_and_classes_are_drawn_evenly(paster):
    cats = 0
    for seed in range(100):
        pixels, (box,) = paste(paster, 1, seed)
        y, x = np.nonzero(pixels[..., 1 - box["label"]] > 100)
        assert box["xyxy"] == pytest.approx([x.min(), y.min(), x.max() + 1, y.max() + 1], abs=3)
        cats += box["label"] == 0
    assert 35 < cats < 65


def test_an_object_that_is_covered_becomes_an_ignore_region(paster):
    ignored = 0
    for seed in range(20):
        _, labels = paste(paster, 8, seed)
        assert (labels["xyxy"] >= 0).all()
        assert (labels["xyxy"] <= [128, 96, 128, 96]).all()
        for index, (x1, y1, x2, y2) in enumerate(labels["xyxy"]):
            shares = [
                max(0, min(x2, r) - max(x1, left)) * max(0, min(y2, b) - max(y1, t))
                for left, t, r, b in labels["xyxy"][index + 1 :]
            ]
            assert labels["ignore"][index] == (max(shares, default=0) > 0.7 * (x2 - x1) * (y2 - y1))
        ignored += labels["ignore"].sum()
    assert ignored > 0


def test_what_it_remembers_changes_nothing(paster):
    first, second = paste(paster, 8, 0), paste(paster, 8, 0)
    assert (first[0] == second[0]).all()
