"""Data sets and domain pairs, by name in Detectron2's catalog or by path."""

import gc
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..errors import InputError, suggestion
from .checking import ReadOptions, check_reading, require_usable
from .class_map import map_classes
from .formats import read_annotations, read_unlabelled
from .formats.base import Reading
from .formats.records import read_records
from .image_set import ImageSet
from .standard import PAIRS, SETS, SetFiles

logger = logging.getLogger(__name__)
DEFAULT_OPTIONS = ReadOptions()


class DomainPair(NamedTuple):
    source: tuple[str, ...]
    target: tuple[str, ...]
    test: tuple[str, ...]


def register_domain_pair(
    name: str, *, source: Sequence[str], target: Sequence[str], test: Sequence[str] = ()
) -> None:
    """Names a pair for DATASETS.PAIR. Each part lists catalog names or paths."""
    parts = ((part,) if isinstance(part, str) else tuple(part) for part in (source, target, test))
    MetadataCatalog.get(name).domain_pair = DomainPair(*parts)


def find_domain_pair(name: str) -> DomainPair:
    """A registered pair, or a folder that holds source/, target/ and perhaps test/."""
    pairs = [key for key, entry in MetadataCatalog.items() if entry.get("domain_pair")]
    if name in pairs:
        return MetadataCatalog.get(name).domain_pair
    folders = [Path(name, part).expanduser() for part in DomainPair._fields]
    pair = DomainPair(*((str(folder),) if folder.is_dir() else () for folder in folders))
    if not (pair.source and pair.target):
        raise InputError(
            f"DATASETS.PAIR: {name} is not a registered pair, or a folder with source/ and "
            f"target/.{suggestion(name, pairs)}"
        )
    return pair


def catalog_name(data: str | Path) -> str:
    """The name of a set in the catalog. A path registers itself, as an absolute path."""
    if str(data) in DatasetCatalog:
        return str(data)
    path = os.path.abspath(os.path.expanduser(data))
    if not os.path.exists(path) or not str(data):
        hint = suggestion(str(data), DatasetCatalog) or " Check the path."
        raise InputError(f"{data}: no such file, folder or registered data set.{hint}")
    _register(path, SetFiles(path))
    return path


def _register(name: str, files: SetFiles) -> None:
    if name not in DatasetCatalog:
        DatasetCatalog.register(name, partial(load_labelled, name))
    MetadataCatalog.get(name).files = files


def register_standard_sets() -> None:
    for name, files in SETS.items():
        _register(name, files)
    for name, (source, target, test) in PAIRS.items():
        register_domain_pair(name, source=source, target=target, test=test)


def _read(name: str, *, labelled: bool) -> Reading:
    metadata = MetadataCatalog.get(name)
    if files := metadata.get("files"):
        path = Path(os.environ.get("DETECTRON2_DATASETS", "datasets"), files.path).expanduser()
        if not path.exists():
            raise InputError(
                f"{name}: {path} is missing. datasets/README.md says what goes there, and "
                "$DETECTRON2_DATASETS moves that folder."
            )
        reading = (read_annotations if labelled else read_unlabelled)(path.absolute())
        reading.images = [
            image for image in reading.images if files.keeps(image.path or image.name)
        ]
        return reading
    try:
        records = DatasetCatalog.get(name)
    except OSError as error:
        raise InputError(f"{name}: {error}. Put the set under $DETECTRON2_DATASETS.") from None
    reading = read_records(name, records, metadata.get("thing_classes", []))
    labels = metadata.get("thing_dataset_id_to_contiguous_id", {})
    reading.category_names = {str(key): reading.class_names[i] for key, i in labels.items()}
    return reading


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A large set is millions of small objects, which Python would search for cycles many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def inspect(
    data: str | Path, options: ReadOptions = DEFAULT_OPTIONS, *, needs_labels: bool = True
) -> ImageSet:
    """Reads a set, and collects its problems instead of raising them."""
    name = catalog_name(data)
    with _collector_paused():
        reading = _read(name, labelled=True)
        if reading.format == "images" and not needs_labels:  # labels of an unknown kind are named
            reading.problems = [problem._replace(fatal=False) for problem in reading.problems]
        images = check_reading(name, reading, options)
    files = MetadataCatalog.get(name).get("files")
    return map_classes(files.class_map, images) if files and files.class_map else images


def load_any(data: str | Path, options: ReadOptions = DEFAULT_OPTIONS) -> ImageSet:
    """A set with its boxes, if it has any."""
    return _accept(inspect(data, options, needs_labels=False))


def load_labelled(data: str | Path, options: ReadOptions = DEFAULT_OPTIONS) -> ImageSet:
    images = _accept(inspect(data, options)).require_boxes()
    metadata = MetadataCatalog.get(images.origin)
    if metadata.get("files"):
        vars(metadata)["thing_classes"] = list(images.class_names)  # set() refuses relabelled files
    return images


def load_unlabelled(data: str | Path, options: ReadOptions = DEFAULT_OPTIONS) -> ImageSet:
    """A set's images alone. No box or class name gets past this function."""
    name = catalog_name(data)
    reading = _read(name, labelled=False)
    bare = Reading(reading.format, [replace(image, boxes=[]) for image in reading.images])
    return _accept(check_reading(name, bare, options))


def _accept(images: ImageSet) -> ImageSet:
    require_usable(images)
    for problem in images.problems[:5]:
        logger.warning("%s: %s", problem.file, problem.message)
    if len(images.problems) > 5:
        logger.warning("and %d more, which `domainadapt check` lists.", len(images.problems) - 5)
    return images


register_standard_sets()
