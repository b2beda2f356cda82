"""`predict --format`: the confident detections as a model-labelled set, with its images."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from ..data.encoding import encode_image
from ..data.formats.writing import WRITERS
from ..data.image_set import BOX, ImageSet, pack_paths
from ..data.images import is_plain
from ..outputs import Outputs

_NOT_TEXT = re.compile("[\0-\x1f\ud800-\udfff]")  # XML and lists of lines cannot hold these
_LEAST_SIDE = 1.0


def write_labels(
    outputs: Outputs, folder: Path, form: str, images: ImageSet, found: np.ndarray
) -> None:
    """`images` has the class names. A file that some tool would turn or refuse is saved anew."""
    writer = WRITERS[form]
    clean = pack_paths(_NOT_TEXT.sub("_", images.name(index)) for index in range(len(images)))
    names = []
    # With one suffix for all, images that share a stem get label files of their own.
    for index, name in enumerate(replace(images, names=clean).output_names(".jpg")):
        if is_plain(path := Path(images.path(index))):
            name, content = str(PurePosixPath(name).with_suffix(path.suffix)), path.read_bytes()
        else:
            content = encode_image(images.image(index), ".jpg", quality=95)
        outputs.write(folder / writer.image_folder / name, content)
        names.append(name)

    found = found[(found["xyxy"][:, 2:] - found["xyxy"][:, :2]).min(axis=1) >= _LEAST_SIDE]
    boxes = np.zeros(len(found), BOX)
    for column in "image", "xyxy", "label":
        boxes[column] = found[column]
    for name, content in writer.write(replace(images, names=pack_paths(names), boxes=boxes)):
        outputs.write(folder / name, content)
