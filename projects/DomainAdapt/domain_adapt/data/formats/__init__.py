"""One reader a format, and recognising the format from a path."""

from pathlib import Path

from ...errors import InputError
from ..images import is_image
from . import cityscapes, coco, init, kitti, voc, yolo
from .base import RawImage, Reading, list_files, photographs, require_one_split

_FOLDER_READERS = [form.read_folder for form in (cityscapes, coco, voc, kitti, init, yolo)]


def read_annotations(path: Path) -> Reading:
    """Reads a data set's folder or annotation file. With no annotations, it lists the images."""
    if not path.is_dir():
        return _read_file(path)
    files = list_files(path)
    readings = (read_folder(path, files) for read_folder in _FOLDER_READERS)
    return next(filter(None, readings), None) or _bare_images(path, files)


def read_unlabelled(path: Path) -> Reading:
    """Lists images. In a folder, it opens no label file."""
    return _bare_images(path, list_files(path)) if path.is_dir() else _read_file(path)


def _read_file(file: Path) -> Reading:
    suffix = file.suffix.lower()
    if is_image(file):
        return Reading("images", [RawImage(str(file), file.name)])
    if suffix == ".json":
        return coco.read_file(file)
    if suffix == ".xml":
        return voc.read_files([file], file.parent)
    if suffix == ".txt" and "ImageSets" in file.parts:
        return voc.read_split(file)
    if suffix == ".txt" and init.holds_records(file):
        return init.read_files([file])
    if suffix in (".txt", *yolo.DESCRIPTION_SUFFIXES) and (reading := yolo.read_file(file)):
        return reading
    raise InputError(f"{file}: not an annotation file or an image. Give one, or a folder.")


def _bare_images(folder: Path, files: list[Path]) -> Reading:
    images = photographs(files)
    require_one_split(folder, images)
    return Reading("images", [RawImage(str(i), i.relative_to(folder).as_posix()) for i in images])
