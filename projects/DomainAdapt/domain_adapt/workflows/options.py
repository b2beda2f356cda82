"""The options that the commands share."""

from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..config.io import merge
from ..errors import InputError

PathLike = str | Path


def require_apart(output: PathLike, images: PathLike, *, both_ways: bool = False) -> Path:
    """The output folder, which must not lie among the input, where other tools would read it."""
    folder = Path(output).expanduser().absolute()
    written, read = folder.resolve(), Path(images).expanduser().resolve()
    if (
        folder.is_file()
        or written.is_relative_to(read)
        or (both_ways and read.is_relative_to(written))
    ):
        raise InputError(f"--output: {folder} is a file, or among the images. Give another folder.")
    return folder


def threshold_options(threshold: float | None) -> list[Any]:
    """KEY VALUE pairs that give every class this threshold."""
    if threshold is None:
        return []
    if not 0 <= threshold <= 1:
        raise InputError(f"--threshold must be from 0 to 1, not {threshold}.")
    return ["MODEL.THRESHOLDS", [float(threshold)]]


def merge_options(cfg: CfgNode, options: dict[str, Any]) -> None:
    """Sets the config keys of the options that were given."""
    merge(cfg, {key: value for key, value in options.items() if value is not None}, "options")
