"""A run's report.html: one page that needs no other file."""

import math
from pathlib import Path
from typing import Any

from ..data.image_set import ImageSet
from ..data.loading import inference_record
from ..files import read_json, replacing
from ..inference.translators import image_rng
from ..modeling.terms import ACCURACY
from ..recipes.results import detector_before
from ..recipes.state import GIVEN, RunState
from ..tables import leak_notice, score_rows
from .pages import at_page_size, picture_url, render_page
from .pictures import SHOWN_SCORE, draw_attention, draw_detections

_IMAGES = 6


def write_report(run: RunState, results: dict[str, Any]) -> Path:
    scored = {name: scores for name, scores in results.items() if scores}
    views, metrics = run.data.views, run.folder.read_metrics()
    page = render_page(
        "report.html",
        name=run.folder.path.name,
        cfg=run.cfg,
        steps=run.cfg.SOLVER.MAX_ITER + run.extra_steps,
        views=views,
        columns=list(scored),
        scores=score_rows(scored) if scored else [],
        leak_notice=leak_notice(results),
        selection=read_json(run.folder.selection) if run.folder.selection.exists() else None,
        kept_the_start=run.chosen == GIVEN,
        labeller=run.folder.labeller.exists(),
        curves=_curves(metrics, "loss_"),
        accuracies=_curves(metrics, ACCURACY, top=1.0),
        shown_score=SHOWN_SCORE,
        translations=_translations(run),
        examples=_examples(run, views.get("target", views["source"]).sample(_IMAGES)),
    )
    with replacing(file := run.folder.path / "report.html") as stream:
        stream.write(page)
    return file


def _curves(metrics: list[dict[str, Any]], prefix: str, top: float = 0.0) -> list[dict[str, Any]]:
    """For each metric with that `prefix`, a line in a 100x100 box whose floor is 0."""
    steps, curves = max((row["iteration"] for row in metrics), default=0) + 1, []
    for name in sorted({key for row in metrics for key in row if key.startswith(prefix)}):
        series = [(row["iteration"] + 1, row[name]) for row in metrics if name in row]
        series = series[:: math.ceil(len(series) / 300)]
        own_top = top or max(value for _, value in series) or 1.0
        points = " ".join(f"{100 * x / steps:.1f},{100 - 100 * y / own_top:.1f}" for x, y in series)
        curves.append({"name": name, "points": points, "top": own_top, "last": series[-1][1]})
    return curves


def _examples(run: RunState, images: ImageSet) -> dict[str, dict[str, str]]:
    """By image name, and then by caption, pictures as data URLs."""
    shown = {"before": detector_before(run), "after": run.chosen}
    models = {name: run.detector(name) for name in filter(None, dict.fromkeys(shown.values()))}
    examples = {}
    for index in range(len(images)):
        record, drawn = inference_record(run.cfg, original := images.image(index)), {}
        for name, trained in models.items():
            (found,) = trained.detector.eval().detect([record])
            drawn[name] = draw_detections(at_page_size(original), found, trained.class_names)
        pictures = {caption: drawn[name] for caption, name in shown.items() if name}
        if "PatternMatching" in run.cfg.ADAPT.TERMS:
            pictures["attention"] = draw_attention(models[run.chosen], original)
        examples[images.name(index)] = {key: picture_url(own) for key, own in pictures.items()}
    return examples


def _translations(run: RunState) -> dict[str, dict[str, str]]:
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
