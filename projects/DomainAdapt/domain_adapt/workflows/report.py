"""A run's report.html: one page that needs no other file."""

import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from ..checkpoint.building import build_model, without_terms
from ..data.image_set import ImageSet
from ..data.images import read_image
from ..data.loading import InferenceBatches, Record
from ..files import read_json, replacing
from ..inference.translators import image_rng
from ..modeling import DomainAdaptiveDetector, Step
from ..recipes.results import detector_before
from ..recipes.state import GIVEN, RunState
from ..tables import leak_notice, score_rows
from .pages import at_page_size, picture_url, render_page
from .pictures import SHOWN_SCORE, draw_detections

_IMAGES = 6
_ATTENTION = "PatternMatching"


def write_report(run: RunState, results: dict[str, Any]) -> Path:
    scored = {name: scores for name, scores in results.items() if scores}
    views = run.data.views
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
        curves=_curves(run.folder.read_metrics()),
        shown_score=SHOWN_SCORE,
        translations=_translations(run),
        examples=_examples(run, views.get("target", views["source"]).sample(_IMAGES)),
    )
    with replacing(file := run.folder.path / "report.html") as stream:
        stream.write(page)
    return file


def _curves(metrics: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each loss, a line in a 100x100 box whose floor is 0."""
    steps, curves = max((row["iteration"] for row in metrics), default=0) + 1, []
    for name in sorted({key for row in metrics for key in row if key.startswith("loss_")}):
        series = [(row["iteration"] + 1, row[name]) for row in metrics if name in row]
        series = series[:: math.ceil(len(series) / 300)]
        top = max(value for _, value in series) or 1.0
        points = " ".join(f"{100 * x / steps:.1f},{100 - 100 * y / top:.1f}" for x, y in series)
        curves.append({"name": name, "points": points, "top": top, "last": series[-1][1]})
    return curves


def _examples(run: RunState, images: ImageSet) -> dict[str, dict[str, str]]:
    """By image name, and then by caption, pictures as data URLs."""
    cfg = without_terms(run.cfg)
    cfg.ADAPT.TERMS = [_ATTENTION] if _ATTENTION in run.cfg.ADAPT.TERMS else []
    cfg.ADAPT.PATTERN.FUSION = "exact"
    shown, class_names = {"before": detector_before(run), "after": run.chosen}, run.data.class_names
    distinct = filter(None, dict.fromkeys(shown.values()))
    models = {name: build_model(cfg, class_names, run.weights(name)).eval() for name in distinct}

    names, examples = {images.path(index): images.name(index) for index in range(len(images))}, {}
    batches = InferenceBatches(cfg, images)
    for record in (record for batch in range(len(batches)) for record in batches[batch]):
        image = at_page_size(read_image(record["file_name"]))
        drawn = {
            name: draw_detections(image, model.detector.detect([record])[0], class_names)
            for name, model in models.items()
        }
        pictures = {caption: drawn[name] for caption, name in shown.items() if name}
        if cfg.ADAPT.TERMS:
            pictures["attention"] = _attention(models[run.chosen], record, image)
        examples[names[record["file_name"]]] = {key: picture_url(p) for key, p in pictures.items()}
    return examples


@torch.no_grad()
def _attention(model: DomainAdaptiveDetector, record: Record, image: Image.Image) -> Image.Image:
    step = Step(model.detector, {"target": [record]}, ["target"], 1.0)
    energy = model.terms[_ATTENTION].attention(step, "target")[0].cpu().numpy()
    heat = cv2.applyColorMap(
        (255 * energy / max(energy.max(), 1e-12)).astype(np.uint8), cv2.COLORMAP_INFERNO
    )
    # The map also covers the padding, if the detector adds any.
    images = step.outputs["target"].images
    padded = model.detector.model.backbone.size_divisibility
    shares = np.divide(images.image_sizes[0], images.tensor.shape[2:]) if padded else np.ones(2)
    rows, columns = shares * energy.shape
    overlay = Image.fromarray(heat[..., ::-1]).resize(
        image.size, Image.Resampling.BILINEAR, (0, 0, columns, rows)
    )
    return Image.blend(image, overlay, 0.65)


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
