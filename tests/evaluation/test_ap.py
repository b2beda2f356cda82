"""Our AP against pycocotools and against Detectron2's VOC code, on seeded random scenes."""

import numpy as np
import pytest
from detectron2.evaluation.pascal_voc_evaluation import voc_eval
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from domain_adapt.data.image_set import ANY_CLASS, BOX, ImageSet, pack_paths
from domain_adapt.evaluation import overlaps as overlap_search
from domain_adapt.evaluation.coco import coco_scores
from domain_adapt.evaluation.overlaps import box_areas
from domain_adapt.evaluation.voc import voc_scores
from domain_adapt.inference.detections import DETECTION
from helpers import write

CLASSES = ("a", "b", "absent")


def image_set(boxes, count):
    boxes["area"] = box_areas(boxes["xyxy"])
    paths = pack_paths(f"{index}.jpg" for index in range(count))
    ids = np.arange(count)[::-1] * 3 + 1
    return ImageSet("scene", "coco", CLASSES, paths, paths, ids, np.full((count, 2), 400), boxes)


def scene(seed, flag, tied_scores):
    """Crowded and on a coarse grid, so that overlaps compete and tie."""
    rng = np.random.default_rng(seed)
    truth = np.zeros(120, BOX)
    truth["image"] = np.sort(rng.choice(6, 120, p=[0.5, 0.2, 0.2, 0, 0.05, 0.05]))
    corners = 10 * rng.integers(1, 6, (120, 2))
    truth["xyxy"] = np.hstack([corners, corners + 10 * rng.integers(2, 14, (120, 2))])
    truth["label"] = rng.integers(2, size=120)
    truth[flag] = rng.random(120) < 0.15

    copied = truth[rng.integers(120, size=600)]
    found = np.zeros(600, DETECTION)
    found["image"] = np.where(rng.random(600) < 0.1, 3, copied["image"])
    found["xyxy"] = copied["xyxy"] + 5 * rng.integers(-1, 2, (600, 4))
    found["label"] = np.where(rng.random(600) < 0.1, rng.integers(3, size=600), copied["label"])
    found["score"] = rng.random(600).round(1 if tied_scores else 12)
    return image_set(truth, 6), found


def coco_entries(table, images, **columns):
    return [
        {
            "id": index + 1,
            "image_id": images.ids[row["image"]].item(),
            "category_id": int(row["label"]),
            "bbox": [*row["xyxy"][:2], *(row["xyxy"][2:] - row["xyxy"][:2])],
            **{key: row[column].item() for key, column in columns.items()},
        }
        for index, row in enumerate(table)
    ]


@pytest.mark.parametrize("seed", range(8))
def test_coco_ap_is_pycocotools(seed, monkeypatch):
    monkeypatch.setattr(overlap_search, "_PAIRS_AT_ONCE", 1000)
    images, found = scene(seed, "ignore", tied_scores=seed % 2)
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": key} for key in images.ids.tolist()],
        "categories": [{"id": label} for label in range(3)],
        "annotations": coco_entries(images.boxes, images, area="area", iscrowd="ignore"),
    }
    truth.createIndex()
    reference = COCOeval(truth, truth.loadRes(coco_entries(found, images, score="score")), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()

    scores = coco_scores(images, found, by_size=True)
    per_class = 100 * reference.eval["precision"][0, :, :2, 0, -1].mean(axis=0)
    assert scores.pop("per_class") == pytest.approx(dict(zip("ab", per_class, strict=True)))
    assert list(scores.values()) == pytest.approx([100 * x for x in reference.stats[:6] if x >= 0])


@pytest.mark.parametrize("seed", range(4))
def test_voc_ap_is_detectron2s(seed, tmp_path):
    images, found = scene(seed, "difficult", tied_scores=False)
    one_based = np.array([1, 1, 0, 0])
    for index in range(len(images)):
        objects = "".join(
            f"<object><name>{CLASSES[box['label']]}</name><pose/><truncated>0</truncated>"
            f"<difficult>{int(box['difficult'])}</difficult><bndbox>"
            + "<xmin>{:.0f}</xmin><ymin>{:.0f}</ymin><xmax>{:.0f}</xmax><ymax>{:.0f}</ymax>".format(
                *box["xyxy"] + one_based
            )
            + "</bndbox></object>"
            for box in images.boxes_of(index)
        )
        write(tmp_path / f"{index}.xml", f"<annotation>{objects}</annotation>")
    split = write(tmp_path / "split.txt", "\n".join(map(str, range(len(images)))))

    scores = voc_scores(images, found)
    for label, name in enumerate("ab"):
        rows = found[found["label"] == label]
        lines = [" ".join(map(str, [r["image"], r["score"], *r["xyxy"] + one_based])) for r in rows]
        write(tmp_path / f"{name}.txt", "\n".join(lines))
        for form in scores:
            files = str(tmp_path / "{}.txt"), str(tmp_path / "{}.xml"), str(split)
            expected = voc_eval(*files, name, use_07_metric=form == "voc07")[2]
            assert scores[form]["per_class"][name] == pytest.approx(100 * expected)


def every_ap50(images, found):
    forms = [coco_scores(images, found), *voc_scores(images, found).values()]
    return [scores["AP50"] for scores in forms]


def test_an_absent_class_is_left_out_of_the_mean():
    truth = np.array([(0, (0, 0, 10, 10), 0, False, False, 0, False)], BOX)
    found = np.array([(0, (0, 0, 10, 10), 0, 0.5), (0, (0, 0, 10, 10), 2, 0.9)], DETECTION)
    assert every_ap50(image_set(truth, 1), found) == [100, 100, 100]


def test_no_detections_score_0():
    assert every_ap50(scene(0, "ignore", False)[0], np.empty(0, DETECTION)) == [0, 0, 0]


@pytest.mark.parametrize(("label", "expected"), [(0, 100), (ANY_CLASS, 100), (1, 50)])
def test_a_detection_in_an_ignore_region_costs_nothing(label, expected):
    truth = [
        (0, (0, 0, 10, 10), 0, False, False, 0, False),
        (0, (50, 50, 200, 200), label, True, False, 0, False),
    ]
    found = np.array([(0, (0, 0, 10, 10), 0, 0.5), (0, (60, 60, 70, 70), 0, 0.9)], DETECTION)
    assert every_ap50(image_set(np.array(truth, BOX), 1), found) == [expected] * 3


@pytest.mark.parametrize(("count", "wrong", "expected"), [(300, 0, 100), (100, 100, 0)])
def test_the_cap_gives_way_only_to_a_set_that_exceeds_it(count, wrong, expected):
    truth, found = np.zeros(count, BOX), np.zeros(wrong + count, DETECTION)
    corners = 12 * np.stack(np.divmod(np.arange(count), 20), axis=1)
    truth["xyxy"] = found["xyxy"][wrong:] = np.hstack([corners, corners + 10])
    found["xyxy"][:wrong], found["score"][:wrong] = (300, 300, 310, 310), 1
    assert coco_scores(image_set(truth, 1), found)["AP"] == expected
