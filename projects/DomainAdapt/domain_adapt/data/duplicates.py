"""Images that two sets share."""

import hashlib
import os

from .image_set import ImageSet


def count_shared(images: ImageSet, others: ImageSet) -> int:
    """How many of `images` are in `others`, byte for byte, whatever their names. Only files that
    have a match in size are read."""
    own, theirs = (
        {p: os.stat(p).st_size for p in filter(os.path.exists, own.paths.tolist())}  # no frames
        for own in (images, others)
    )
    sizes = set(own.values()) & set(theirs.values())
    known = {_digest(path) for path, size in theirs.items() if size in sizes}
    return sum(_digest(path) in known for path, size in own.items() if size in sizes)


def _digest(path: bytes) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
