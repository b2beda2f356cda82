"""Scores a translator from the source to the target."""

from collections.abc import Iterator

import numpy as np
from detectron2.config import CfgNode
from PIL import Image

from ..checkpoint.building import Trained
from ..data.colors import match_colors
from ..data.image_set import ImageSet
from ..data.loading import inference_record
from ..errors import InputError
from ..inference.trained_translator import TrainedTranslator
from ..inference.translators import image_rng
from . import translation as metrics
from .evaluators import COCOBoxEvaluator


def score_translator(
    cfg: CfgNode,
    translator: TrainedTranslator,
    source: ImageSet,
    target: ImageSet,
    judge: Trained,
) -> dict[str, float]:
    """The AP of `judge` on the translations, against the source's boxes, shows how well objects
    survive. The translator is not told those boxes."""
    counts = cfg.TEST.TRANSLATION
    source, target = source.sample(counts.INPUTS), target.sample(counts.INPUTS)
    if min(len(source), len(target)) < 2:
        raise InputError(
            "KID needs two images of each domain, or more. See TEST.TRANSLATION.INPUTS."
        )
    inception, diversity = metrics.Inception(cfg.MODEL.DEVICE), metrics.Diversity(cfg.MODEL.DEVICE)
    survival = COCOBoxEvaluator(source, judge.class_names)

    def translations(index: int, count: int) -> Iterator[Image.Image]:
        styles = translator.random_styles(image_rng(cfg.SEED, index), count)
        return translator.translate(source.image(index), styles)

    def originals(images: ImageSet) -> Iterator[Image.Image]:
        return (images.image(index) for index in range(len(images)))

    inputs = range(len(source))
    shuffled = (
        image_rng(cfg.SEED, 0).permutation(len(target)).tolist()
    )  # neighbours are often alike
    features, scores = inception(x for index in inputs for x in translations(index, counts.STYLES))
    scores, real = scores.unflatten(0, (len(source), -1)), inception(originals(target))[0]
    for index in inputs:
        record = inference_record(judge.cfg, next(translations(index, 1)))
        found = judge.detector.detect([record])[0]
        survival.process([{"image_id": source.ids[index].item()}], [{"instances": found}])
    return {
        "IS": metrics.inception_score(scores),
        "CIS": metrics.conditional_inception_score(scores),
        "LPIPS": float(np.mean([diversity(translations(i, counts.PAIRS + 1)) for i in inputs])),
        "LPIPS of real images": diversity(map(target.image, shuffled)),
        "KID": metrics.kernel_inception_distance(features[:: counts.STYLES], real),
        "KID untranslated": metrics.kernel_inception_distance(
            inception(originals(source))[0], real
        ),
        "KID colour-matched": metrics.kernel_inception_distance(
            inception(map(match_colors, originals(source), originals(target)))[0], real
        ),
        "AP50 of objects": survival.evaluate()["bbox"]["AP50"],
    }
