"""The one record of a data set, which training and scoring both read."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import PurePosixPath
from typing import Any, NamedTuple, Self

import numpy as np
from detectron2.structures import BoxMode
from PIL import Image

from ..errors import InputError
from .images import read_image
from .video import split_frame

ANY_CLASS = -1  # the class of an ignore region that holds for every class
DROPPED = -2
BOX = np.dtype(
    [
        ("image", np.int32),  # the position of its image in the set
        ("xyxy", np.float64, 4),
        ("label", np.int32),
        ("ignore", bool),  # neither object nor background
        ("difficult", bool),  # trained on, but not scored
        ("area", np.float64),
        ("class_only", bool),  # a pseudo-label that teaches its class, and not its edges
    ]
)


class Problem(NamedTuple):
    file: str
    message: str
    fatal: bool = False  # whether using the rest could give a wrong result


def fold(name: str) -> str:
    """The form in which file and class names are compared, when they differ as typed."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def match_classes(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Each name's position in `known`, or DROPPED."""
    exact = {name: index for index, name in enumerate(known)}
    loose = {fold(name): index for name, index in exact.items()}
    return np.array([exact.get(name, loose.get(fold(name), DROPPED)) for name in names], dtype=int)


def pack_paths(paths: Iterable[str | os.PathLike[str]]) -> np.ndarray:
    return np.array([os.fsencode(path) for path in paths], dtype=bytes)


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet(Sequence[dict[str, Any]]):
    """A sequence of Detectron2's dataset dicts, held in arrays: loader workers share arrays, but
    would each copy a list of dicts. Sizes and boxes refer to the upright image."""

    origin: str
    format: str
    class_names: tuple[str, ...]
    paths: np.ndarray
    names: np.ndarray  # as the annotations give them, or relative to the folder
    ids: np.ndarray
    sizes: np.ndarray  # (N, 2): width, height
    boxes: np.ndarray  # of BOX, in image order
    problems: tuple[Problem, ...] = ()
    category_names: dict[str, str] = field(default_factory=dict)  # by the file's own ids
    # (N, K): the classes that each image was labelled for. None where that is all of them.
    labelled_for: np.ndarray | None = None
    _starts: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        starts = np.searchsorted(self.boxes["image"], np.arange(len(self) + 1))
        object.__setattr__(self, "_starts", starts)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[position] for position in index]
        annotations = [
            {
                "bbox": box["xyxy"].tolist(),
                "bbox_mode": BoxMode.XYXY_ABS,
                "category_id": int(box["label"]),
                "iscrowd": int(box["ignore"]),
                "difficult": int(box["difficult"]),
            }
            for box in self.boxes_by_class(index)
        ]
        width, height = self.sizes[index].tolist()
        return {
            "file_name": self.path(index),
            "image_id": self.ids[index].item(),
            "width": width,
            "height": height,
            "annotations": annotations,
        }

    def path(self, index: int) -> str:
        return os.fsdecode(self.paths[index].item())

    def file_sizes(self) -> list[int]:
        return [os.stat(split_frame(self.path(index))[0]).st_size for index in range(len(self))]

    def image(self, index: int, least_scale: float = 1.0) -> Image.Image:
        return read_image(self.path(index), least_scale)

    def name(self, index: int) -> str:
        return os.fsdecode(self.names[index].item())

    def boxes_of(self, index: int) -> np.ndarray:
        return self.boxes[self._starts[index] : self._starts[index + 1]]

    def boxes_by_class(self, index: int | None = None) -> np.ndarray:
        """One image's boxes, or all, with each region of ANY_CLASS repeated for every class."""
        boxes = self.boxes if index is None else self.boxes_of(index)
        classes = len(self.class_names)
        boxes = boxes.repeat(np.where(boxes["label"] == ANY_CLASS, classes, 1))
        regions = boxes["label"] == ANY_CLASS
        boxes["label"][regions] = np.arange(regions.sum()) % max(classes, 1)
        return boxes

    def labelled_classes(self) -> np.ndarray:
        """(N, K). An image is background only for the classes that it was labelled for."""
        everything = np.broadcast_to(True, (len(self), len(self.class_names)))
        return everything if self.labelled_for is None else self.labelled_for

    @property
    def objects(self) -> np.ndarray:
        return self.boxes[~self.boxes["ignore"]]

    def class_counts(self) -> dict[str, int]:
        counts = np.bincount(self.objects["label"], minlength=len(self.class_names))
        return dict(zip(self.class_names, counts.tolist(), strict=True))

    def require_boxes(self) -> Self:
        if len(self.boxes) and not len(self.objects):
            raise InputError(
                f"{self.origin}: all {len(self.boxes)} boxes are ignore regions (`iscrowd`, "
                "`DontCare`, a low score, or `ignore` in the class map). Mark some as objects."
            )
        if not len(self.objects):
            raise InputError(f"{self.origin}: no labelled boxes. Give a set with annotations.")
        return self

    def spread(self, count: int) -> np.ndarray:
        """The positions of up to `count` images, evenly spaced."""
        return np.unique(np.linspace(0, len(self) - 1, count).astype(int))

    def sample(self, count: int) -> Self:
        return self.take(self.spread(count))

    def sample_every_class(self, count: int) -> Self:
        """Up to `count` images, of each class in turn, so that rare ones are among the first."""
        objects, rng = self.objects, np.random.default_rng(0)
        by_class = (
            rng.permutation(np.unique(objects["image"][objects["label"] == label]))[:count]
            for label in range(len(self.class_names))
        )
        rows = (row for turn in zip_longest(*by_class) for row in turn if row is not None)
        return self.take(np.array([*dict.fromkeys(rows)][:count], int))

    def with_objects(self) -> Self:
        return self.take(np.unique(self.objects["image"]))

    def take(self, rows: np.ndarray) -> Self:
        """The images at these positions, which may repeat."""
        columns = {key: getattr(self, key)[rows] for key in ("paths", "names", "ids", "sizes")}
        starts, counts = self._starts[rows], np.diff(self._starts)[rows]
        boxes = self.boxes[
            np.repeat(starts - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        ]
        boxes["image"] = np.repeat(np.arange(len(rows)), counts)
        labelled_for = None if self.labelled_for is None else self.labelled_for[rows]
        return replace(self, boxes=boxes, labelled_for=labelled_for, **columns)

    def output_names(self, suffix: str | None = None) -> list[str]:
        """The images' names as paths that stay inside one folder, numbered where two collide."""
        names = []
        for index in range(len(self)):
            parts = self.name(index).replace("\\", "/").split("/")
            name = PurePosixPath(*(part for part in parts if part.strip(".")))
            is_frame = split_frame(self.path(index))[1] is not None
            own = ".jpg" if is_frame else PurePosixPath(self.path(index)).suffix
            stem = name.with_suffix("") if fold(name.suffix) == fold(own) else name
            names.append((str(stem), suffix or own))
        uses = Counter(fold(stem + end) for stem, end in names)
        return [
            stem + end if uses[fold(stem + end)] == 1 else f"{stem}~{index}{end}"
            for index, (stem, end) in enumerate(names)
        ]

    def relabelled(self, class_names: Sequence[str], new_labels: Iterable[int]) -> Self:
        """Class i becomes new_labels[i]: one of `class_names`, ANY_CLASS (ignored) or DROPPED."""
        boxes = self.boxes.copy()
        boxes["label"] = np.array([*new_labels, ANY_CLASS])[boxes["label"]]
        boxes["ignore"] |= boxes["label"] == ANY_CLASS
        return replace(self, class_names=tuple(class_names), boxes=boxes[boxes["label"] != DROPPED])


def concatenate(sets: Sequence[ImageSet]) -> ImageSet:
    """One set from several, with their classes matched by name. A part's images are not labelled
    for the classes that it lacks."""
    if len(sets) == 1:
        return sets[0]
    names: list[str] = []
    boxes, labels, offset = [], [], 0
    for part in sets:
        unknown = match_classes(part.class_names, names) == DROPPED
        names += [name for name, new in zip(part.class_names, unknown, strict=True) if new]
        labels.append(match_classes(part.class_names, names))
        boxes.append(part.relabelled(names, labels[-1]).boxes)
        boxes[-1]["image"] += offset
        offset += len(part)
    labelled_for = np.zeros((offset, len(names)), bool)
    for part, own, rows in zip(
        sets, labels, np.split(labelled_for, np.cumsum([*map(len, sets)])[:-1]), strict=True
    ):
        rows[:, own] = part.labelled_classes()
    return ImageSet(
        origin=" + ".join(part.origin for part in sets),
        format=sets[0].format,
        class_names=tuple(names),
        paths=np.concatenate([part.paths for part in sets]),
        names=np.concatenate([part.names for part in sets]),
        ids=np.arange(offset),
        sizes=np.concatenate([part.sizes for part in sets]),
        boxes=np.concatenate(boxes),
        problems=tuple(problem for part in sets for problem in part.problems),
        labelled_for=None if labelled_for.all() else labelled_for,
    )
