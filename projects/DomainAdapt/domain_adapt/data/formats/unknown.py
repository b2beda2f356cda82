"""Names the files that look like labels, where no reader could use them."""

import re
from collections.abc import Iterable
from pathlib import Path

from ...errors import listing
from ...files import read_start
from ..image_set import fold
from .base import Reading, with_suffix
from .table import NEEDS, SUFFIXES

KNOWN = "COCO, VOC, YOLO, KITTI, Cityscapes, INIT, LabelMe, CVAT, Label Studio and CSV"
_DATA = (".json", ".jsonl", ".ndjson", ".geojson", ".manifest", ".odgt", ".xml", ".csv", ".tsv")
_RECORDS = (".tfrecord", ".tfrecords", ".record")
_OPAQUE = (".mat", ".parquet", ".xls", ".xlsx", ".ods")
_BOX_WORDS = re.compile(
    rb"""b(ou)?nd(ing)?[-_ ]?box|bbox|box_?2d|x_?min|polygon|shape_attributes"""
    rb"""|"(points|coordinates|\w*boxes|annotations?)"|<box\b""",
    re.IGNORECASE,
)
_LABEL_NAMES = re.compile(r"label|annot|box|truth|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
_FOUR_NUMBERS = re.compile(rb"(?<![\w.:-])-?\d[\d.]*+(e-?\d+)?([ \t,;]++-?\d[\d.]*+(e-?\d+)?){3}")


def report_unknown(reading: Reading, folder: Path, files: Iterable[Path]) -> None:
    """Going on without files that plainly hold boxes would lose them. Others may be metadata."""
    used = {image.label_file for image in reading.images} | {p.file for p in reading.problems}
    candidates = with_suffix(files, ".txt", *_DATA, *_RECORDS, *_OPAQUE)
    unread = [file for file in candidates if str(file) not in used]
    stems = {fold(Path(image.name).stem) for image in reading.images} if unread else set()
    plain = [file for file in unread if _holds_boxes(file, stems)]
    if named := plain or [file for file in unread if file.suffix.lower() != ".txt"]:
        names = listing(file.relative_to(folder) for file in named)
        message = (
            f"found no labels for these images in {names}. They are empty, in an unknown layout, "
            f"or in none of the formats {KNOWN}. If they are labels, convert them to one."
        )
        message += f" {NEEDS}" * bool(with_suffix(named, *SUFFIXES))
        reading.report(folder, message, fatal=bool(plain) and not reading.holds_labels)


def _holds_boxes(file: Path, image_stems: set[str]) -> bool:
    if (suffix := file.suffix.lower()) in _RECORDS or suffix in _OPAQUE:
        return suffix in _RECORDS
    start = read_start(file, 2**13)
    if suffix != ".txt" and _BOX_WORDS.search(start):  # a README speaks of boxes too
        return True
    if suffix not in (".txt", *SUFFIXES) or not _FOUR_NUMBERS.search(start):
        return False
    # A sensor's log has rows of numbers as well, but nothing ties it to the images.
    return bool(
        fold(file.stem) in image_stems
        or _LABEL_NAMES.search(f"{file.parent.name}/{file.stem}")
        or re.search(rb"(?i)\.(jpe?g|png)\b", start)
    )
