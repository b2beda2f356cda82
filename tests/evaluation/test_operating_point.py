from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from domain_adapt.data.catalog import load_labelled
from domain_adapt.evaluation.operating_point import best_thresholds, precision_and_recall
from domain_adapt.inference.detections import DETECTION


def guesses(images, rng, copies=3):
    truth = images.boxes.repeat(copies)
    found = np.zeros(len(truth), DETECTION)
    found["image"], found["label"] = truth["image"], truth["label"]
    found["xyxy"] = truth["xyxy"] + rng.normal(0, 3, (len(truth), 1))
    found["score"] = rng.random(len(truth))
    return found


@pytest.mark.parametrize("seed", range(3))
def test_precision_and_recall_are_those_of_a_greedy_match(pair, seed):
    images, rng = load_labelled(pair / "source"), np.random.default_rng(seed)
    found, thresholds, rows = guesses(images, rng), rng.uniform(0.2, 0.7, 3), []
    for label, least in enumerate(thresholds):
        own = found[(found["label"] == label) & (found["score"] >= least)]
        left = [box for box in images.boxes if box["label"] == label]
        objects = len(left)
        for guess in sorted(own, key=lambda row: -row["score"]):
            overlaps = [
                box_iou(*(torch.tensor(x["xyxy"][None].copy()) for x in (guess, box))).item()
                * (box["image"] == guess["image"])
                for box in left
            ]
            if max(overlaps, default=0) >= 0.5:
                left.pop(np.argmax(overlaps))
        rows.append([100 * (objects - len(left)) / total for total in (len(own), objects)])
    expected = dict(zip(["precision", "recall"], np.mean(rows, axis=0), strict=True))
    assert precision_and_recall(images, found, thresholds) == pytest.approx(expected)


def test_a_threshold_parts_true_detections_from_false_ones(pair):
    images = load_labelled(pair / "source").take(np.arange(120) % 12)
    images = replace(images, ids=np.arange(120))
    found = guesses(images, np.random.default_rng(0), copies=2)
    found["xyxy"] = images.boxes["xyxy"].repeat(2, axis=0)
    middles = np.array([0.2, 0.5, 0.8])
    found["score"] = middles[found["label"]] + np.tile([0.1, -0.1], len(images.boxes))
    assert best_thresholds(images, found) == pytest.approx(middles, abs=0.011)
    assert best_thresholds(images, found[:0]).tolist() == [0.3] * 3
