"""The data of one run, read and checked before anything trains."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from ..data.catalog import catalog_name, find_domain_pair, load_labelled, load_unlabelled
from ..data.checking import ReadOptions
from ..data.class_map import apply_class_map
from ..data.image_set import DROPPED, ImageSet, concatenate, match_classes
from ..data.loading import require_view
from ..errors import InputError, listing
from ..evaluation.evaluators import labels_in

logger = logging.getLogger(__name__)


@dataclass
class RunData:
    views: dict[str, ImageSet]  # all that training may read
    tests: dict[str, ImageSet]

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.views["source"].class_names

    def require(self, domain: str) -> ImageSet:
        return require_view(self.views, domain)

    def fingerprints(self) -> dict[str, str]:
        """By view, a digest that changes with its content but not with its place on disk."""
        return {view: _fingerprint(images) for view, images in self.views.items()}


def _fingerprint(images: ImageSet) -> str:
    digest = hashlib.sha256(repr(images.class_names).encode())
    file_sizes = np.array([os.stat(path).st_size for path in images.paths.tolist()])
    for array in images.names, images.sizes, images.boxes, file_sizes:
        digest.update(array.tobytes())
    return digest.hexdigest()


def read_options(cfg: CfgNode) -> ReadOptions:
    return ReadOptions(cfg.DATASETS.SKIP_BAD_IMAGES, cfg.DATASETS.EXIF_BOXES)


def expand_pair(cfg: CfgNode) -> None:
    """Fills the empty ones of DATASETS.TRAIN, TARGET and TEST from DATASETS.PAIR."""
    if cfg.DATASETS.PAIR:
        pair = find_domain_pair(cfg.DATASETS.PAIR)
        for key, names in zip(("TRAIN", "TARGET", "TEST"), pair, strict=True):
            cfg.DATASETS[key] = cfg.DATASETS[key] or names
        cfg.DATASETS.PAIR = ""


def load_labelled_sets(cfg: CfgNode, names: tuple[str, ...]) -> list[ImageSet]:
    sets = [load_labelled(name, read_options(cfg)) for name in names]
    return apply_class_map(cfg.DATASETS.CLASS_MAP, sets)


def locate_data(cfg: CfgNode) -> None:
    """Makes the paths in `cfg` absolute, so that the saved config works from any folder."""
    expand_pair(cfg)
    sets = cfg.DATASETS
    if not sets.TRAIN:
        raise InputError("No source data. Set DATASETS.TRAIN, or DATASETS.PAIR.")
    for key in "TRAIN", "TARGET", "TEST":
        sets[key] = tuple(catalog_name(str(name)) for name in sets[key])
    sets.CLASS_MAP = sets.CLASS_MAP and str(Path(sets.CLASS_MAP).absolute())


def load_run_data(cfg: CfgNode) -> RunData:
    sets = cfg.DATASETS
    labelled = load_labelled_sets(cfg, sets.TRAIN + sets.TEST)
    views = {"source": concatenate(labelled[: len(sets.TRAIN)]).require_boxes()}
    if sets.TARGET:
        views["target"] = concatenate([load_unlabelled(n, read_options(cfg)) for n in sets.TARGET])
    data = RunData(
        views, {test.origin: test.require_boxes() for test in labelled[len(sets.TRAIN) :]}
    )
    for test in data.tests.values():
        compare_classes(test, data.class_names)
    return data


def compare_classes(test: ImageSet, class_names: tuple[str, ...]) -> None:
    """Says where a detector's classes and a test set's differ. With none in common, it raises."""
    labels_in(test, class_names)
    present = [name for name, count in test.class_counts().items() if count]
    if unknown := np.array(present)[match_classes(present, class_names) == DROPPED].tolist():
        message = "%s has classes that the detector lacks, which score 0: %s. See --class-map."
        logger.warning(message, test.origin, listing(unknown))
    if absent := np.array(class_names)[match_classes(class_names, present) == DROPPED].tolist():
        logger.info("%s has no boxes of %s, so they are not scored.", test.origin, listing(absent))


def describe(images: ImageSet) -> str:
    counts = listing(f"{name} {count}" for name, count in images.class_counts().items())
    return f"{len(images)} images" + (f", with {counts}" if counts else "")
