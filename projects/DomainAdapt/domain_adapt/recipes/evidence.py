"""What can be seen of a run's detectors without a target label."""

from functools import cache

import numpy as np

from ..checkpoint.building import Trained
from ..data.image_set import ImageSet
from ..evaluation.operating_point import best_thresholds
from ..evaluation.overlaps import find_overlaps
from ..inference.detecting import detection_table
from ..inference.detections import take_images
from ..labelling.choice_of_images import most_doubtful
from ..labelling.consistency import Consistency
from ..labelling.noise import Score, gain_with_error, score_on
from ..labelling.thresholds import as_pseudo_labels
from ..labelling.trust import KNOWS_A_CLASS
from .state import RunState

_FEWEST_HELD_OUT = 4
_SHOWN, _TO_LABEL = 6, 20
_LEAST_CONFIDENCE = 0.5  # on the target, over that on the source


def source_images(state: RunState) -> int:
    """For each target image that is judged. It takes more to show a gain than to rank."""
    return 3 if state.guards_its_start else 1


def confidence(found: np.ndarray, images: int) -> float:
    """The mean of each image's best score."""
    best = np.zeros(images)
    np.maximum.at(best, found["image"], found["score"])
    return best.mean().item()


class Evidence:
    """Each detector, by its name, is run on `count` images of each domain when first asked for."""

    def __init__(self, state: RunState, count: int) -> None:
        self._state, views = state, state.data.views
        self.source_is_unseen = len(state.held_out) >= _FEWEST_HELD_OUT
        source = state.held_out if self.source_is_unseen else views["source"].with_objects()
        self.source = source.sample(source_images(state) * count)
        self.target = views.get("target", source).sample(count)
        self.on_source, self.on_target = cache(self._on_source), cache(self._on_target)
        self.agreement = cache(self._agreement)
        self._built: dict[str, Trained] = {}

    def _detector(self, name: str) -> Trained:
        if name not in self._built:
            self._built = {name: self._state.detector(name, one_pass=True)}
        return self._built[name]

    def _on_source(self, name: str) -> np.ndarray:
        return detection_table(self._detector(name).cfg, self._detector(name).detector, self.source)

    def _on_target(self, name: str) -> Consistency:
        return Consistency(self._detector(name), self.target)

    def source_score(self, name: str) -> Score:
        return score_on(self.source, self.on_source(name), "AP50")

    def source_ap50(self, name: str) -> float:
        return self.source_score(name)(np.arange(len(self.source)))

    def _agreement(self, before: str, after: str) -> tuple[float, float] | None:
        """The gain in AP50 against the best outside labeller's boxes in held-out target images, and
        its error."""
        state, labels = self._state, self._state.outside_labels
        if (
            not (labels and len(rows := labels.get("held_out", np.empty(0))))
            or (labels["ap50"] < KNOWS_A_CLASS).all()
        ):
            return None
        best = np.nan_to_num(labels["ap50"], nan=100).mean(axis=1).argmax()
        images = state.data.views["target"].take(labels["rows"][rows])
        found = take_images(labels[f"found_{best}"], rows)
        images = as_pseudo_labels(images, found, state.data.class_names, state.cfg.ADAPT.TEACHER)
        tables = (
            detection_table(own.cfg, own.detector, images)
            for own in map(self._detector, (before, after))
        )
        old, new = (score_on(images, table, "AP50") for table in tables)
        return gain_with_error(old, new, len(rows))

    def most_changed(self, before: str, after: str) -> tuple[ImageSet, dict[str, np.ndarray]]:
        """The target images with the most confident detections that only one of the two has, and
        each one's detections in them."""
        old, new = (self.on_target(name).confident for name in (before, after))
        same = find_overlaps(old, new, 0.5)
        alone = np.delete(old, same.detection)["image"], np.delete(new, same.truth)["image"]
        counts = np.bincount(np.concatenate(alone), minlength=len(self.target))
        rows = np.argsort(-counts, kind="stable")[:_SHOWN]
        found = {name: take_images(self.on_target(name).found, rows) for name in (before, after)}
        return self.target.take(rows), found

    def worth_labelling(
        self, name: str, thresholds: list[float], searched: int
    ) -> tuple[ImageSet, np.ndarray]:
        """The best of `searched` target images to label, and the confident detections in them."""
        images, found, least = self.target, self.on_target(name).found, np.array(thresholds)
        if searched > len(images):
            images, own = self._state.data.views["target"].sample(searched), self._detector(name)
            found = detection_table(own.cfg, own.detector, images)
        found = take_images(found, rows := most_doubtful(found, least, len(images), _TO_LABEL))
        return images.take(rows), found[found["score"] >= least[found["label"]]]

    def shift(self, name: str) -> float:
        """The detector's confidence on the target, over that on the source."""
        at_home = confidence(self.on_source(name), len(self.source))
        return (
            confidence(self.on_target(name).found, len(self.target)) / at_home if at_home else 1.0
        )

    def thresholds(self, name: str) -> list[float]:
        """The best for the source, lowered as far as the scores are lower on the target."""
        factor = np.clip(self.shift(name), _LEAST_CONFIDENCE, 1)
        return (factor * best_thresholds(self.source, self.on_source(name))).round(2).tolist()
