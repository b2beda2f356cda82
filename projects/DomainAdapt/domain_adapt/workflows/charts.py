"""Line charts for a page. Places are shares of the plot, from its lower left corner."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data.image_set import ImageSet
from ..evaluation.coco import rankings
from ..evaluation.overlaps import precision_envelope

_MOST_POINTS = 300
_MOST_CLASSES = 24


@dataclass
class Chart:
    title: str
    x_name: str
    right: float
    top: float
    lines: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    marks: dict[str, float] = field(default_factory=dict)  # places on the x axis

    def add(self, name: str, xs: Sequence[float], ys: Sequence[float]) -> None:
        points = [(x / self.right, y / self.top) for x, y in zip(xs, ys, strict=True)]
        self.lines[name] = points[:: max(1, math.ceil(len(points) / _MOST_POINTS))]


def metric_charts(
    metrics: list[dict[str, Any]], prefix: str, stages: Mapping[str, int], top: float = 0.0
) -> list[Chart]:
    """One for each metric with that `prefix`. `stages` has the step at which each starts."""
    steps, charts = max((row["iteration"] for row in metrics), default=0) + 1, []
    marks = {name: start / steps for name, start in stages.items()}
    for name in sorted({key for row in metrics for key in row if key.startswith(prefix)}):
        xs, ys = zip(*((x["iteration"] + 1, x[name]) for x in metrics if name in x), strict=True)
        charts.append(Chart(name, "step", steps, top or max(ys) or 1.0, marks=marks))
        charts[-1].add("after", xs, ys)
    return charts


def precision_recall_charts(test: ImageSet, found: Mapping[str, np.ndarray]) -> list[Chart]:
    """For the commonest classes, a line for each table of detections."""
    charts: dict[int, Chart] = {}
    for name, table in found.items():
        by_count = sorted(rankings(test, table).items(), key=lambda entry: -entry[1].positives)
        for label, ranking in by_count[:_MOST_CLASSES]:
            chart = Chart(f"{test.class_names[label]}: precision", "recall", 1, 1)
            recall, precision = precision_envelope(ranking.hits, ranking.positives)
            charts.setdefault(label, chart).add(name, recall.tolist(), precision.tolist())
    return list(charts.values())
