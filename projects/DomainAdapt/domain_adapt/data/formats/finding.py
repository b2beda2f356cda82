"""Finds the images that label files name."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..image_set import fold
from ..images import is_image
from .base import NameIndex, Paths, RawImage, list_files, list_names, photographs, twin_folders

_IMAGE_FOLDERS = ["images", "JPEGImages", "img", "imgs", "data"]


class ImageFinder:
    """Finds images from names that were written on other machines: with a stale prefix, with
    backslashes, or in another case."""

    def __init__(self) -> None:
        self._indexes: dict[str, NameIndex] = {}
        self._paths = Paths()
        self._places: dict[tuple[object, ...], list[str]] = {}

    def find(self, name: str, roots: Sequence[Path]) -> str | None:
        prefix, _, own = name.strip().replace("\\", "/").rpartition("/")
        found = None
        for folder in self._folders(prefix, roots):
            if names := self._indexes[folder].matches(own):
                found = os.path.join(folder, names[0]) if len(names) == 1 else None
                break
        if found != name and os.path.isabs(name) and os.path.isfile(name):
            return found if found and _is_copy(found, name) else name
        return found

    def find_paired(self, label_file: Path, stated: str, roots: Sequence[Path]) -> str | None:
        """Files get renamed in pairs, and the name inside goes stale."""
        names = [label_file.stem + os.path.splitext(stated)[1], label_file.stem, stated]
        return next(filter(None, (self.find(name, roots) for name in names)), None)

    def _folders(self, prefix: str, roots: Sequence[Path]) -> list[str]:
        """Those with images, of the folders that `prefix` may mean as it loses leading parts."""
        if (key := (prefix, *roots)) not in self._places:
            parts = prefix.split("/")
            folders = dict.fromkeys(
                os.path.normpath(self._paths.join(root, parts[start:]))
                for start in range(len(parts) + 1)
                for root in roots
            )
            for folder in [own for own in folders if own not in self._indexes]:
                names = list_names(folder) if os.access(folder, os.R_OK) else []  # a mere guess
                self._indexes[folder] = NameIndex(filter(is_image, names))
            self._places[key] = [folder for folder in folders if self._indexes[folder]]
        return self._places[key]


def _is_copy(near: str, stated: str) -> bool:
    """A copied set still names the old one's images, but a mere namesake is no copy."""
    folders = {os.path.basename(os.path.dirname(path)) for path in (near, stated)}
    return len(folders) == 1 or os.path.getsize(near) == os.path.getsize(stated)


def roots_beside(
    label_files: Iterable[Path], label_folders: Iterable[str]
) -> dict[Path, list[Path]]:
    """By folder, where the images are, for a format with a label file an image."""
    roots, paths = {}, Paths()
    for folder in {file.parent for file in label_files}:
        twins = twin_folders(folder, label_folders, _IMAGE_FOLDERS, paths)
        others = [base / name for base in (folder, folder.parent) for name in _IMAGE_FOLDERS[:2]]
        roots[folder] = list(filter(os.path.isdir, [folder, *twins, folder.parent, *others]))
    return roots


def find_images(images: Sequence[RawImage], file: Path, folder: Path) -> None:
    """Gives their paths to the images that one file lists, which lies in or below `folder`.

    The search widens only while it has found none, so that an image that is missing is not made
    up for by another set's of the same name.
    """
    finder = ImageFinder()
    in_label_folder = file.parent.name.lower() in ("annotations", "annotation", "labels")

    def look_in(bases: Sequence[Path]) -> list[str | None]:
        roots = _usual_roots(file, bases)
        return [finder.find(image.name, roots) for image in images]

    paths = look_in(file.parents[: 1 + in_label_folder])
    if images and not any(paths):
        paths = _search(images, folder)
    for base in file.parents[1:3]:
        paths = paths if any(paths) else look_in([base])
    for image, path in zip(images, paths, strict=True):
        image.path = path


def _usual_roots(file: Path, bases: Sequence[Path]) -> list[Path]:
    """For annotations/instances_val2017.json, these include images/ and val2017/."""
    splits = dict.fromkeys(
        [file.stem.rpartition("_")[2], file.stem.replace("-", "_").split("_")[0]]
    )
    folders = [*(f"images/{split}" for split in splits), *splits, "", *_IMAGE_FOLDERS]
    roots = (Path(Paths().join(base, folder.split("/"))) for base in bases for folder in folders)
    return list(filter(os.path.isdir, roots))


def _search(images: Sequence[RawImage], folder: Path) -> list[str | None]:
    """For each, the one image below `folder` whose path ends most like its name."""
    by_ending = defaultdict(list)
    for file in photographs(list_files(folder)):
        for ending in [*_endings(file.relative_to(folder).as_posix()), fold(file.stem)]:
            by_ending[ending].append(str(file))
    found = (
        next((by_ending[ending] for ending in _endings(image.name) if ending in by_ending), [])
        for image in images
    )
    return [paths[0] if len(paths) == 1 else None for paths in found]


def _endings(path: str) -> list[str]:
    parts = fold(path).replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
