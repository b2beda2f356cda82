"""One reader a format, and recognising the format from a path."""

from collections.abc import Iterable
from pathlib import Path

from ...errors import InputError
from ..image_set import fold
from ..images import is_image
from ..video import distinct_frames, frame_path, is_video
from . import cityscapes, coco, cvat, init, kitti, label_studio, labelme, table, voc, yolo
from .base import RawImage, Reading, list_files, photographs, require_one_split
from .unknown import KNOWN, report_unknown
from .yolo_description import DESCRIPTION_SUFFIXES

_FORMATS = (cityscapes, coco, voc, kitti, init, yolo, labelme, cvat, label_studio, table)


def read_annotations(path: Path) -> Reading:
    """Reads a data set's folder or annotation file. With no annotations, it lists the images."""
    if not path.is_dir():
        return _read_file(path)
    files = list_files(path)
    reading = _best(form.read_folder(path, files) for form in _FORMATS) or _bare_images(path, files)
    if not reading.holds_labels:
        if not reading.is_refused:
            report_unknown(reading, path, files)
    elif stems := {fold(Path(i.name).stem) for i in reading.images if not i.label_file}:
        # An image that was taken for a background may have its labels in another format.
        report_unknown(reading, path, (file for file in files if fold(file.stem) in stems))
    return reading


def _best(readings: Iterable[Reading | None]) -> Reading | None:
    """The first with labels. Predictions do not stand in for labels that need mending."""
    others = []
    for reading in filter(None, readings):
        if reading.holds_labels:
            return reading
        others.append(reading)
    return max(
        others,
        key=lambda own: (own.is_refused, any(image.boxes for image in own.images)),
        default=None,
    )


def read_unlabelled(path: Path) -> Reading:
    """Lists images. In a folder, it opens no label file."""
    return _bare_images(path, list_files(path)) if path.is_dir() else _read_file(path)


def _read_file(file: Path) -> Reading:
    suffix = file.suffix.lower()
    if is_image(file):
        return Reading("images", [RawImage(str(file), file.name)])
    if is_video(file):
        return Reading("images", _frames(file, file.name))
    reading = None
    if suffix == ".json" and labelme.holds_shapes(file):
        reading = labelme.read_files([file], file.parent)
    elif suffix == ".json":
        reading = (label_studio if label_studio.holds_tasks(file) else coco).read_file(
            file, file.parent
        )
    elif suffix == ".xml" and cvat.holds_annotations(file):
        reading = cvat.read_file(file, file.parent)
    elif suffix == ".xml":
        reading = voc.read_files([file], file.parent)
    elif suffix in table.SUFFIXES:
        reading = table.read_file(file, file.parent)
    elif suffix in DESCRIPTION_SUFFIXES:
        reading = yolo.read_file(file)
    elif suffix == ".txt" and init.holds_records(file):
        reading = init.read_files([file])
    elif suffix == ".txt":
        readers = [yolo.read_file, voc.read_split]
        reading = _best(
            read(file) for read in (readers[::-1] if "ImageSets" in file.parts else readers)
        )
    if reading is None or not (reading.images or reading.problems):
        raise InputError(
            f"{file}: not an annotation file, a list with labels near it, or an image. Give one, "
            f"or a folder. The formats are {KNOWN}."
        )
    return reading


def _bare_images(folder: Path, files: list[Path]) -> Reading:
    images, videos = photographs(files), list(filter(is_video, files))
    require_one_split(folder, images + videos)
    reading = Reading(
        "images", [RawImage(str(i), i.relative_to(folder).as_posix()) for i in images]
    )
    for video in videos:
        reading.images += _frames(video, video.relative_to(folder).as_posix())
    return reading


def _frames(video: Path, name: str) -> list[RawImage]:
    numbers = distinct_frames(video)
    return [RawImage(frame_path(video, own), f"{name}/frame_{own:06d}") for own in numbers]
