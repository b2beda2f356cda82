"""Pascal VOC's AP at IoU 0.5: the 11-point form of 2007, and the area under the curve."""

from typing import Any

import numpy as np

from ..data.image_set import ImageSet
from .overlaps import find_overlaps, precision_envelope, rank_by_class, sampled_ap

_ELEVEN_POINTS = np.arange(0.0, 1.1, 0.1)


def voc_scores(images: ImageSet, detections: np.ndarray) -> dict[str, dict[str, Any]]:
    """{"voc07": ..., "voc_area": ...}, each with AP50 and per_class, from 0 to 100."""
    truth = images.boxes
    scored = ~truth["ignore"] & ~truth["difficult"]
    detection, box, iou = find_overlaps(detections, truth, np.nextafter(0.5, 1))
    # A detection goes to the object that it overlaps most, even one that is already found.
    order = np.lexsort((-iou, truth["ignore"][box], detection))
    best = order[np.diff(detection[order], prepend=-1) != 0]
    matches = np.full(len(detections), -1)
    matches[detection[best]] = box[best]
    counted = np.append(scored, True)[matches]

    eleven_point, area = {}, {}
    positives = np.bincount(truth["label"][scored], minlength=len(images.class_names))
    for label, rows in enumerate(rank_by_class(detections, len(positives))):
        if not positives[label]:
            continue
        boxes, firsts = np.unique(matches[rows[counted[rows]]], return_index=True)
        hits = np.zeros(counted[rows].sum(), bool)
        hits[firsts[boxes >= 0]] = True
        name, count = images.class_names[label], int(positives[label])
        eleven_point[name] = 100 * sampled_ap(hits, count, _ELEVEN_POINTS)
        area[name] = 100 * precision_envelope(hits, count)[1].sum().item() / count
    return {
        form: {"AP50": sum(per_class.values()) / max(len(per_class), 1), "per_class": per_class}
        for form, per_class in {"voc07": eleven_point, "voc_area": area}.items()
    }
