"""Checks annotations against their images, so that no fault waits to show until mid-run."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..errors import InputError, listing, require_choice
from .formats.base import RawImage, Reading
from .image_set import BOX, ImageSet, Problem, pack_paths
from .images import ImageError, ImageInfo, turn_boxes_upright
from .inspection import inspect_images
from .mending import ignore_doubtful, number_classes, settle_corners, without_repeats

_SKIP_MEND = "To leave bad images out, set DATASETS.SKIP_BAD_IMAGES True."


@dataclass(frozen=True)
class ReadOptions:
    skip_bad_images: bool = False
    exif_boxes: str = "auto"

    def __post_init__(self) -> None:
        require_choice("DATASETS.EXIF_BOXES", self.exif_boxes, ["auto", "upright", "stored"])


def check_reading(origin: str, reading: Reading, options: ReadOptions) -> ImageSet:
    """The usable images and boxes, with every problem that was found."""
    problems = list(reading.problems)
    if reading.non_boxes:
        kinds = listing(f"{count} {kind}" for kind, count in reading.non_boxes.items())
        problems.append(Problem(origin, f"left out shapes that give no box: {kinds}."))
    usable = _usable_images(origin, reading.images, options, problems)
    images, infos = [image for image, _ in usable], [info for _, info in usable]
    sizes = np.array([info[:2] for info in infos], dtype=int).reshape(-1, 2)

    uses = Counter(box.name for image in images for box in image.boxes if box.name is not None)
    class_names, labels = number_classes(origin, reading.class_names, uses, problems)
    rows = (
        (index, box.xyxy, labels[box.name], box.ignore, box.difficult, box.area, False)
        for index, image in enumerate(images)
        for box in image.boxes
    )
    boxes = np.fromiter(rows, dtype=BOX)
    scores = np.fromiter((box.score for image in images for box in image.boxes), float)
    ignore_doubtful(origin, boxes, scores, problems)
    if reading.may_be_corners:
        stated = np.array([image.size or info[:2] for image, info in usable]).reshape(-1, 2)
        settle_corners(origin, boxes, stated, problems)
    if reading.relative:
        boxes["xyxy"] *= np.tile(sizes, 2)[boxes["image"]]
    else:
        _turn_upright(boxes, usable, options.exif_boxes, problems)
    boxes = without_repeats(_usable_boxes(origin, boxes, images, sizes, problems), images, problems)

    ids = [index if image.id is None else image.id for index, image in enumerate(images)]
    return ImageSet(
        origin=origin,
        format=reading.format,
        class_names=class_names,
        paths=pack_paths(str(image.path) for image in images),
        names=pack_paths(image.name for image in images),
        ids=np.array(ids),
        sizes=sizes,
        boxes=boxes,
        problems=tuple(problems),
        category_names=reading.category_names,
    )


def require_usable(images: ImageSet) -> ImageSet:
    if fatal := [problem for problem in images.problems if problem.fatal]:
        shown = "\n".join(f"{problem.file}: {problem.message}" for problem in fatal[:5])
        more = f"\nand {len(fatal) - 5} more, which `domainadapt check` lists." * (len(fatal) > 5)
        raise InputError(shown + more)
    if not images:
        raise InputError(f"{images.origin}: no images found. Check the path.")
    return images


def _compare(image: RawImage, info: ImageInfo | ImageError | None) -> ImageInfo | Problem:
    if image.path is None or info is None:
        message = f"cannot find the image {image.name}. Put it beside this file, or in images/."
        return Problem(image.label_file, message)
    if isinstance(info, ImageError):
        return Problem(image.path, info.reason)
    if image.boxes and image.size and image.size not in (info[:2], info.stored_size):
        stated = f"{image.label_file} says {image.size[0]}x{image.size[1]}"
        return Problem(image.path, f"is {info.width}x{info.height}, but {stated}. Make them agree.")
    return info


def _usable_images(
    origin: str, images: list[RawImage], options: ReadOptions, problems: list[Problem]
) -> list[tuple[RawImage, ImageInfo]]:
    inspected = inspect_images(origin, [image.path for image in images if image.path])
    usable, seen = [], set()
    for image in images:
        result = _compare(image, inspected.get(image.path or ""))
        if isinstance(result, ImageInfo) and image.path in seen:
            result = Problem(
                str(image.path), f"is listed again by {image.label_file}. List it once."
            )
        seen.add(image.path)
        if isinstance(result, ImageInfo):
            usable.append((image, result))
        elif options.skip_bad_images:
            problems.append(result._replace(message=f"{result.message} It is left out."))
        else:
            problems.append(result._replace(message=f"{result.message} {_SKIP_MEND}", fatal=True))
    return usable


def _turn_upright(
    boxes: np.ndarray,
    images: list[tuple[RawImage, ImageInfo]],
    choice: str,
    problems: list[Problem],
) -> None:
    """Labelling tools differ on whether they apply EXIF rotation. A stated size tells which, where
    the sides swap; the set's other images then follow those."""
    turned = {i: pair for i, pair in enumerate(images) if pair[1].orientation > 1 and pair[0].boxes}
    evident = {
        index: "upright" if image.size == info[:2] else "stored"
        for index, (image, info) in turned.items()
        if image.size and info.stored_size != info[:2]
    }
    if choice == "auto" and len(set(evident.values())) == 1:
        choice = next(iter(evident.values()))
    starts = np.cumsum([0, *(len(image.boxes) for image, _ in images)])
    for index, (image, info) in turned.items():
        frame, rows = evident.get(index, choice), slice(starts[index], starts[index + 1])
        if frame == "stored":
            boxes["xyxy"][rows] = turn_boxes_upright(boxes["xyxy"][rows], info)
        elif frame == "auto":
            message = (
                "has an EXIF rotation, and its boxes may have been drawn with or without it. "
                "Set DATASETS.EXIF_BOXES to upright or stored."
            )
            problems.append(Problem(str(image.path), message, fatal=True))


def _usable_boxes(
    origin: str,
    boxes: np.ndarray,
    images: list[RawImage],
    sizes: np.ndarray,
    problems: list[Problem],
) -> np.ndarray:
    near, far = boxes["xyxy"][:, :2], boxes["xyxy"][:, 2:]
    in_unit_square = (near < 1).all(axis=1) & (far <= 2).all(axis=1) & (far > near).all(axis=1)
    if len(boxes) and in_unit_square.mean() > 0.5:
        message = "its boxes are shares of the image, from 0 to 1. This format needs pixels."
        problems.append(Problem(origin, message, fatal=True))
        return boxes[:0]

    faults = {
        "is not four numbers": ~np.isfinite(boxes["xyxy"]).all(axis=1),
        "is inverted": (far < near).any(axis=1),
        "has no area": (far == near).any(axis=1),
        "lies outside the image": ((far <= 0) | (near >= sizes[boxes["image"]])).any(axis=1),
        "looks like shares of the image, not pixels": in_unit_square,
    }
    unusable = np.any(list(faults.values()), axis=0)
    for row in np.flatnonzero(unusable):
        image = images[boxes["image"][row]]
        fault = next(name for name, rows in faults.items() if rows[row])
        shown = ", ".join(f"{value:g}" for value in boxes["xyxy"][row])
        message = f"left out a box of {image.name} that {fault}: ({shown})."
        problems.append(Problem(image.label_file, message))

    boxes = boxes[~unusable]
    box_areas = (boxes["xyxy"][:, 2:] - boxes["xyxy"][:, :2]).prod(axis=1)
    boxes["area"] = np.where(boxes["area"] > 0, boxes["area"], box_areas)
    return boxes
