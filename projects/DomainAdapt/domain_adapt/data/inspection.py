"""Inspects many images at once, and remembers the results for large sets."""

import hashlib
import os
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..files import replacing
from .images import ImageError, ImageInfo, inspect_image
from .video import split_frame

_REMEMBERED_FROM = 2000  # images; fewer take a few seconds to decode again
_BATCH = 64
_RULES = 2  # raise it whenever `inspect_image` would answer otherwise for the same file


def inspect_images(origin: str, paths: Sequence[str]) -> dict[str, ImageInfo | ImageError]:
    """By path. An image is decoded again only when its file has changed."""
    if len(paths) < _REMEMBERED_FROM:
        return _decode(paths)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "domain_adapt")
    file = folder / f"{hashlib.sha256(os.fsencode(origin)).hexdigest()[:32]}.npz"
    stamps, known = {path: _stamp(path) for path in paths}, {}
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(file) as saved:
        known = dict(zip(saved["stamps"].tolist(), saved["infos"].tolist(), strict=True))

    results = _decode([path for path, stamp in stamps.items() if stamp not in known])
    changed = bool(results)
    results |= {path: ImageInfo(*known[stamp]) for path, stamp in stamps.items() if stamp in known}
    if changed:
        good = {stamps[path]: info for path, info in results.items() if isinstance(info, ImageInfo)}
        with suppress(OSError), replacing(file) as stream:  # a read-only home costs only time
            np.savez(stream, stamps=list(good), infos=list(good.values()))
    return results


def _stamp(path: str) -> int:
    try:
        stat = os.stat(split_frame(path)[0])
    except OSError:
        return 0
    identity = ascii((_RULES, path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return int.from_bytes(hashlib.sha256(identity.encode()).digest()[:8], signed=True)


def _decode(paths: Sequence[str]) -> dict[str, ImageInfo | ImageError]:
    batches = [paths[start : start + _BATCH] for start in range(0, len(paths), _BATCH)]
    with ThreadPoolExecutor() as pool:
        done = pool.map(lambda batch: list(map(_info_or_error, batch)), batches)
        progress = tqdm(done, "Checking images", len(batches), leave=False, delay=2, disable=None)
        return dict(zip(paths, [result for batch in progress for result in batch], strict=True))


def _info_or_error(path: str) -> ImageInfo | ImageError:
    try:
        return inspect_image(path)
    except ImageError as error:
        return error
