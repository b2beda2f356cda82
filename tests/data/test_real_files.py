"""Files as real tools wrote them. These tests run only where that data is."""

import numpy as np
import pytest

import domain_adapt
from domain_adapt.data.catalog import load_labelled
from helpers import SHARED, needs_real_data

pytestmark = needs_real_data


@pytest.mark.parametrize(
    ("folder", "expected", "problems"),
    [
        ("voc100-voc", {"images": 100, "boxes": 273}, 0),
        ("voc100-coco", {"images": 100, "boxes": 273}, 0),
        ("voc100-darknet", {"images": 100, "boxes": 273}, 0),
        ("labelimg-voc", {"images": 8, "boxes": 131}, 2),
        ("carla-voc", {"images": 5, "boxes": 4}, 0),
        ("roboflow-coco", {"images": 6, "classes": {"car": 0, "motorbike": 8}}, 0),
        ("yolo-stale-yaml", {"images": 7, "boxes": 95}, 0),
        ("kitti", {"images": 3, "boxes": 6, "ignore_regions": 4}, 0),
    ],
)
def test_counts(folder, expected, problems):
    report = domain_adapt.check(SHARED / "formats" / folder)
    assert {key: report[key] for key in expected} == expected
    assert len(report["problems"]) == problems


@pytest.mark.parametrize("form", ["coco", "darknet"])
def test_three_formats_give_the_same_boxes(form):
    voc, other = (load_labelled(SHARED / "formats" / f"voc100-{name}") for name in ("voc", form))
    assert voc.boxes["difficult"].sum() == 38
    positions = {other.name(index).rpartition("/")[2]: index for index in range(len(other))}
    for box in voc.boxes:
        twins = other.boxes_of(positions[voc.name(box["image"])])
        twins = twins[twins["label"] == other.class_names.index(voc.class_names[box["label"]])]
        assert np.abs(twins["xyxy"] - box["xyxy"]).max(axis=1).min() < 1.6
