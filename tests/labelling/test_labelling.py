import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from domain_adapt.checkpoint.building import Trained
from domain_adapt.config.io import load_config
from domain_adapt.data.catalog import load_labelled, load_unlabelled
from domain_adapt.data.image_set import ANY_CLASS
from domain_adapt.inference.crops import detect_in_crops
from domain_adapt.inference.detecting import detection_table
from domain_adapt.inference.detections import DETECTION
from domain_adapt.labelling.consistency import Judgement, choose, judge
from domain_adapt.labelling.fusion import discount_nested, merge_passes
from domain_adapt.labelling.thresholds import as_pseudo_labels

CFG = load_config("methods/auto.yaml", ["INPUT.MIN_SIZE_TEST", 64, "MODEL.DEVICE", "cpu"])


def table(*rows):
    return np.array(list(rows), DETECTION)


class FindsTheBrightPatch(torch.nn.Module):
    def __init__(self, score=0.9, shift=0):
        super().__init__()
        self.score, self.shift = score, shift

    frozen = torch.nn.Module.eval

    def detect(self, records):
        return [self._find(record) for record in records]

    def _find(self, record):
        record = dict(zip(("height", "width"), record["image"].shape[1:], strict=True)) | record
        y, x = torch.where(record["image"][0] > 127)
        box = (
            torch.stack([x.min(), y.min(), x.max() + 1, y.max() + 1])
            * record["height"]
            / record["image"].shape[1]
        )
        return Instances(
            (record["height"], record["width"]),
            pred_boxes=Boxes(box[None] + torch.tensor([self.shift, 0] * 2)),
            scores=torch.tensor([self.score]),
            pred_classes=torch.tensor([0]),
        )


@pytest.fixture
def patch(tmp_path):
    image = Image.new("RGB", (96, 64))
    image.paste("white", (8, 12, 40, 48))
    image.save(tmp_path / "a.png")
    return load_unlabelled(tmp_path)


def test_augmented_detection_finds_the_object_in_the_same_place(patch):
    found = detection_table(CFG, FindsTheBrightPatch(), patch, augmented=True)
    assert found["xyxy"][0] == pytest.approx([8, 12, 40, 48], abs=0.5)


def test_consistency_is_high_for_a_right_detector_and_0_for_a_blind_one(patch):
    right, biased, blind = (
        judge(Trained(CFG, FindsTheBrightPatch(**o), ("a",)), patch)
        for o in ({}, {"shift": 4}, {"score": 0.1})
    )
    assert right == pytest.approx((100, 1, 0))
    assert 0 < biased.consistency < 50
    assert blind == (0, 0, 0)


def test_passes_merge_by_image_and_class():
    first = table(
        (0, [0, 0, 10, 10], 0, 0.8), (0, [0, 0, 10, 10], 1, 0.4), (2, [0, 0, 9, 9], 0, 0.6)
    )
    second = table((0, [0, 0, 10, 15], 0, 0.4))
    merged = merge_passes([first, second, table()], np.array([[1, 1], [2, 2], [1, 1]]))
    assert merged[["image", "label"]].tolist() == [(0, 0), (0, 1), (2, 0)]
    assert merged["score"] == pytest.approx([(0.8 + 2 * 0.4) / 4, 0.4 / 4, 0.6 / 4])
    assert merged["xyxy"][0] == pytest.approx([0, 0, 10, (0.64 * 10 + 0.16 * 15) / 0.8])
    assert len(merge_passes([table(), table()], np.ones((2, 1)))) == 0


def test_a_box_inside_a_surer_one_of_its_class_is_discounted():
    whole, part, apart = [0, 0, 20, 20], [0, 0, 8, 8], [16, 0, 24, 8]
    found = table(
        *((0, whole, 0, 0.8), (0, part, 0, 0.5), (0, apart, 0, 0.5)),
        *((0, part, 1, 0.5), (1, part, 0, 0.5)),
    )
    assert discount_nested(found)["score"] == pytest.approx([0.8, 0.2, 0.425, 0.5, 0.5])
    assert len(discount_nested(table())) == 0


def test_detecting_in_crops_mends_a_loose_box_and_drops_a_false_one(patch):
    loose, false = (0, [2, 8, 34, 40], 0, 0.3), (0, [38, 20, 60, 40], 0, 0.2)
    found = detect_in_crops(CFG, FindsTheBrightPatch(), patch, table(loose, false))
    assert found["score"] == pytest.approx([0.9])
    assert found["xyxy"][0] == pytest.approx([8, 12, 40, 48], abs=0.6)
    assert len(detect_in_crops(CFG, FindsTheBrightPatch(), patch, table())) == 0


def test_confident_detections_become_objects_and_doubtful_ones_regions(patch):
    found = table(*[(0, [0, 0, 5, 5], 0, score) for score in (0.8, 0.61, 0.59, 0.37, 0.35)])
    labelled = as_pseudo_labels(
        patch, found, ["a"], CFG.ADAPT.TEACHER
    )  # over 0.75 * 0.8, and 0.6 of that
    assert (
        labelled.boxes[["label", "ignore"]].tolist() == [(0, False)] * 2 + [(ANY_CLASS, True)] * 2
    )


@pytest.mark.parametrize(
    ("judgements", "chosen"),
    [
        ([(30, 4, 3), (50, 5, 3), (46, 5, 3)], 2),
        ([(30, 4, 3), (50, 5, 3), (20, 5, 3)], 1),
        ([(7, 1, 2), (40, 1, 18), (9, 1, 3)], 2),  # one lucky score
        ([(30, 4, 3), (90, 1, 3)], 0),
        ([(0, 0, 0), (0, 0, 0)], 1),
    ],
)
def test_the_last_sound_detector_is_chosen(judgements, chosen):
    candidates = {index: Judgement(*row) for index, row in enumerate(judgements)}
    for source_ap50 in 0, 80:
        assert choose(candidates, dict.fromkeys(candidates, source_ap50)) == chosen


@pytest.mark.parametrize(
    ("young", "last", "chosen"),
    [
        ((13, 6.8, 1), (18, 2.2, 3), "last"),  # most of what the young one finds is false
        ((60, 2, 1), (18, 2, 3), "last"),
        ((13, 6.8, 1), (18, 0.5, 3), "young"),
    ],
)
def test_a_half_trained_detector_displaces_only_a_collapsed_one(young, last, chosen):
    candidates = {"young": Judgement(*young), "last": Judgement(*last)}
    assert choose(candidates, {"young": 6, "last": 22}) == chosen


@pytest.mark.parametrize("seed", range(3))
def test_taking_rows_keeps_each_image_with_its_boxes(pair, seed):
    images, rows = load_labelled(pair / "source"), np.random.default_rng(seed).integers(12, size=20)
    assert list(images.take(rows)) == [images[row] for row in rows]
