"""Learns from labelled images what a detector's classes and boxes mean in the user's terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data.image_set import ImageSet, match_classes
from ..evaluation.coco import coco_scores
from ..evaluation.overlaps import find_overlaps
from ..inference.detections import suppress

_MOST_CANDIDATES = 8  # of the detector's classes, for each of the user's
_LEAST_EVIDENCE = 2.0  # a candidate's summed score on the user's objects
_LEAST_PRECISION = 0.5  # a candidate's, over that of the first member
_TOLERANCE = 0.5  # of AP. A class that is rare here may be common in the target
_SURE_SCORE, _FEWEST_PAIRS = 0.5, 10


@dataclass
class ClassMatch:
    members: np.ndarray  # (K, C): which of the detector's classes make up each of the user's
    offsets: np.ndarray  # (K, 4): how far the user's edges lie from its, in shares of the box

    def __call__(self, found: np.ndarray) -> np.ndarray:
        """`found` in the user's terms. Where members share a box, their scores add."""
        labels, rows = self.members[:, found["label"]].nonzero()
        found = found[rows]
        found["label"] = labels
        keys = np.column_stack([found["image"], labels, found["xyxy"]])
        _, firsts, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        merged = found[firsts]
        merged["score"] = np.bincount(groups.ravel(), found["score"], len(merged)).clip(max=1)
        merged["xyxy"] += self.offsets[merged["label"]] * _sides(merged["xyxy"])
        return suppress(merged)


def _sides(xyxy: np.ndarray) -> np.ndarray:
    return np.tile(xyxy[:, 2:] - xyxy[:, :2], 2)


def match_by_name(own_names: Sequence[str], class_names: Sequence[str]) -> ClassMatch:
    members = np.arange(len(class_names))[:, None] == match_classes(own_names, class_names)
    return ClassMatch(members, np.zeros((len(class_names), 4)))


def learn_match(found: np.ndarray, own_names: Sequence[str], known: ImageSet) -> ClassMatch:
    """`found` is what the detector, whose classes are `own_names`, found in `known`."""
    match = match_by_name(own_names, known.class_names)
    for label in np.unique(known.objects["label"]):
        own = found[known.labelled_classes()[found["image"], label]]
        match.members[label] = _members(own, match.members[label], known, label)
    return replace(match, offsets=_edge_offsets(match(found), known))


def _members(found: np.ndarray, named: np.ndarray, known: ImageSet, label: int) -> np.ndarray:
    """(C,). Classes join while they are about as precise as the first, and do not lower the AP.
    One of the same name comes first, if it finds anything."""
    as_that = found.copy()
    as_that["label"] = label
    hits = np.unique(find_overlaps(as_that, known.objects, 0.5).detection)
    evidence, total = (
        np.bincount(f["label"], f["score"], len(named)) for f in (found[hits], found)
    )
    precision = evidence / total.clip(min=1e-9)
    ranked = np.lexsort((-evidence, ~named))[:_MOST_CANDIDATES]
    trial = ClassMatch(np.zeros((label + 1, len(named)), bool), np.zeros((label + 1, 4)))
    best_ap, least_precision = 0.0, 0.0
    for candidate in ranked[((named & (evidence > 0)) | (evidence >= _LEAST_EVIDENCE))[ranked]]:
        if precision[candidate] < least_precision:
            continue
        trial.members[label, candidate] = True
        ap = coco_scores(known, trial(found))["per_class"].get(known.class_names[label], 0.0)
        if ap < best_ap - _TOLERANCE:
            trial.members[label, candidate] = False
        else:
            best_ap = max(ap, best_ap)
            least_precision = least_precision or _LEAST_PRECISION * precision[candidate]
    return trial.members[label]


def _edge_offsets(found: np.ndarray, known: ImageSet) -> np.ndarray:
    """Each edge's median offset, less its standard error, so that noise moves no box."""
    found, truth = found[found["score"] >= _SURE_SCORE], known.objects
    detection, box, _ = find_overlaps(found, truth, 0.5)
    shifts = (truth["xyxy"][box] - found["xyxy"][detection]) / _sides(found["xyxy"][detection])
    offsets = np.zeros((len(known.class_names), 4))
    for label in range(len(offsets)):
        if len(own := shifts[truth["label"][box] == label]) >= _FEWEST_PAIRS:
            median, error = np.median(own, axis=0), 1.25 * own.std(axis=0) / np.sqrt(len(own))
            offsets[label] = np.sign(median) * (np.abs(median) - error).clip(min=0)
    return offsets
