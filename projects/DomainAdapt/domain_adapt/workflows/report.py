"""A run's report.html: one page that needs no other file."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from ..data.image_set import ImageSet
from ..evaluation.evaluators import in_classes_of
from ..evaluation.operating_point import stored_thresholds
from ..evaluation.overlaps import find_overlaps
from ..files import read_json, replacing
from ..inference.translators import image_rng
from ..modeling.terms import ACCURACY
from ..recipes.state import GIVEN, RunState
from ..tables import leak_notice, score_rows, scored_columns
from .charts import metric_charts, precision_recall_charts
from .pages import at_page_size, picture_url, render_page
from .pictures import draw_attention, draw_detections

_IMAGES = 6
Examples = dict[str, dict[str, str]]  # by image name, and then by caption, pictures as data URLs


def write_report(run: RunState, results: dict[str, Any], method: str | None) -> Path:
    scored, metrics = scored_columns(results), run.folder.read_metrics()
    test = next(iter(run.data.tests.values()), None)
    compared = {"before": run.before, "after": run.chosen}
    tested = {caption: run.tested[name] for caption, name in compared.items() if name in run.tested}
    thresholds = dict(zip(run.data.class_names, run.thresholds, strict=True))
    page = render_page(
        "report.html",
        name=run.folder.path.name,
        verdict=run.verdict,
        method=method,
        cfg=run.cfg,
        steps=sum(run.stage_steps),
        stages=list(run.first_steps),
        labellers=run.labellers,
        views=run.data.views,
        thresholds=thresholds,
        columns=list(scored),
        scores=score_rows(scored) if scored else [],
        leak_notice=leak_notice(results),
        selection=read_json(run.folder.selection) if run.folder.selection.exists() else None,
        kept_the_start=run.chosen == GIVEN,
        curves=metric_charts(metrics, "loss_", run.first_steps),
        accuracies=metric_charts(metrics, ACCURACY, run.first_steps, top=1.0),
        precision_recall=precision_recall_charts(test, tested) if test else [],
        misses=_worst_misses(run, test) if test else {},
        translations=_translations(run),
        examples=_examples(run, run.most_changed) if run.most_changed else {},
    )
    with replacing(file := run.folder.path / "report.html") as stream:
        stream.write(page)
    return file


def _examples(run: RunState, images: ImageSet) -> Examples:
    shown = {"before": run.before, "after": run.chosen}
    thresholds = {
        name: stored_thresholds(run.cfg, run.data.class_names) for name in run.found_there
    }
    thresholds[run.chosen] = np.array(run.thresholds)
    attending = run.detector(run.chosen) if "PatternMatching" in run.cfg.ADAPT.TERMS else None
    examples: Examples = {}
    for index in range(len(images)):
        image, pictures = images.image(index), examples.setdefault(images.name(index), {})
        for caption, name in shown.items():
            if name:
                found = run.found_there[name]
                sure = (found["image"] == index) & (
                    found["score"] >= thresholds[name][found["label"]]
                )
                pictures[caption] = _drawn(image, found[sure], run.data.class_names)
        if attending:
            attending.detector.eval()
            pictures["attention"] = picture_url(draw_attention(attending, image))
    return examples


def _drawn(image: Image.Image, table: np.ndarray, class_names: tuple[str, ...]) -> str:
    """Rows of detections, or of true boxes, which have no score."""
    has_scores = "score" in (table.dtype.names or ())
    found = Instances(
        image.size[::-1],
        pred_boxes=Boxes(torch.tensor(table["xyxy"].copy())),
        pred_classes=torch.tensor(table["label"].copy()).long(),
        scores=torch.tensor(table["score"].copy() if has_scores else np.full(len(table), np.inf)),
    )
    return picture_url(
        draw_detections(at_page_size(image), found, class_names, np.zeros(len(class_names)))
    )


def _worst_misses(run: RunState, test: ImageSet) -> Examples:
    """The test images in which the most objects have no detection over its threshold."""
    found, objects = run.tested[run.chosen], test.objects
    thresholds = in_classes_of(test, run.data.class_names, np.array(run.thresholds))
    found = found[found["score"] >= thresholds[found["label"]]]
    missed = np.delete(objects, find_overlaps(found, objects, 0.5).truth)
    counts, examples = np.bincount(missed["image"], minlength=len(test)), {}
    for index in filter(counts.__getitem__, np.argsort(-counts, kind="stable")[: _IMAGES // 2]):
        tables = {"found": found, f"missed ({counts[index]})": missed}
        examples[test.name(index)] = {
            caption: _drawn(test.image(index), own[own["image"] == index], test.class_names)
            for caption, own in tables.items()
        }
    return examples


def _translations(run: RunState) -> Examples:
    if (translator := run.translator) is None:
        return {}
    source, examples = run.data.views["source"], {}
    for index in source.spread(_IMAGES // 2).tolist():
        image = source.image(index)
        rng = image_rng(run.cfg.SEED, index)
        pictures = [image, translator(image, rng), translator(image, rng)]
        captions = ["source", "translated", "in another style"]
        examples[source.name(index)] = dict(zip(captions, map(picture_url, pictures), strict=True))
    return examples
