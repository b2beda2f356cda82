"""The data of one run, read and checked before anything trains."""

import hashlib
import logging
from dataclasses import dataclass, replace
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
from .model_labelled_source import images_to_label, label_target

logger = logging.getLogger(__name__)


@dataclass
class RunData:
    views: dict[str, ImageSet]  # all that training may read
    tests: dict[str, ImageSet]
    source_is_model_labelled: bool = False

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.views["source"].class_names

    @property
    def labelled(self) -> ImageSet:
        """The images whose true boxes training may see."""
        sets = [images for view, images in self.views.items() if view != "target"]
        return sets[0].sample(0) if self.source_is_model_labelled else concatenate(sets)

    def require(self, domain: str) -> ImageSet:
        return require_view(self.views, domain)

    def fingerprints(self) -> dict[str, str]:
        """By view, a digest that changes with its content but not with its place on disk."""
        views = (
            ["target"] if self.source_is_model_labelled else self.views
        )  # labels may round apart
        return {view: _fingerprint(self.views[view]) for view in views}


def _fingerprint(images: ImageSet) -> str:
    digest = hashlib.sha256(repr(images.class_names).encode())
    file_sizes = np.array(images.file_sizes())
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
    if not (sets.TRAIN or sets.LABELLED_TARGET):
        if not sets.TARGET:
            raise InputError("No source data. Set DATASETS.TRAIN, or DATASETS.PAIR.")
        sets.MODEL_LABELLED = sets.MODEL_LABELLED or images_to_label(cfg)
    for key in "TRAIN", "TARGET", "LABELLED_TARGET", "TEST":
        sets[key] = tuple(catalog_name(str(name)) for name in sets[key])
    sets.CLASS_MAP = sets.CLASS_MAP and str(Path(sets.CLASS_MAP).absolute())


def load_run_data(cfg: CfgNode) -> RunData:
    sets = cfg.DATASETS
    labelled = iter(load_labelled_sets(cfg, sets.TRAIN + sets.LABELLED_TARGET + sets.TEST))
    sources, few = ([next(labelled) for _ in own] for own in (sets.TRAIN, sets.LABELLED_TARGET))
    tests, views = {test.origin: test.require_boxes() for test in labelled}, {}
    if sources or few:
        views["source"] = concatenate(sources or few).require_boxes()
    if sets.TARGET:
        views["target"] = concatenate([load_unlabelled(n, read_options(cfg)) for n in sets.TARGET])
    if sources and few:
        views["labelled_target"] = _in_classes_of(views["source"], concatenate(few))
    if has_no_labels := not (sources or few):
        views = {"source": label_target(cfg, views["target"])} | views
    data = RunData(views, tests, has_no_labels)
    for test in data.tests.values():
        compare_classes(test, data.class_names)
    return data


def _in_classes_of(source: ImageSet, images: ImageSet) -> ImageSet:
    """Its images are background only for the classes that it lists."""
    labels, counts = match_classes(images.class_names, source.class_names), images.class_counts()
    if unknown := [
        name for name, k in zip(counts, labels, strict=True) if k == DROPPED and counts[name]
    ]:
        raise InputError(
            f"{images.origin} has classes that the source lacks: {listing(unknown)}. Rename or "
            "drop them with --class-map, or give this set as a second --source."
        )
    listed = np.isin(np.arange(len(source.class_names)), labels)
    labelled_for = None if listed.all() else np.tile(listed, (len(images), 1))
    images = images.relabelled(source.class_names, labels).require_boxes()
    return replace(images, labelled_for=labelled_for)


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
