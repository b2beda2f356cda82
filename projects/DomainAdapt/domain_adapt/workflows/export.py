"""`domainadapt export`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..checkpoint.building import Trained
from ..checkpoint.loading import detector_config, load_trained
from ..config.io import merge_opts
from ..data.catalog import load_unlabelled
from ..data.image_set import ImageSet
from ..deploy.onnx_file import to_onnx
from ..errors import InputError
from ..outputs import Outputs
from ..recipes.run_data import read_options
from ..requirements import require
from .options import PathLike

logger = logging.getLogger(__name__)


def export(
    weights: PathLike,
    output: PathLike,
    *,
    int8: PathLike | None = None,
    config_file: PathLike | None = None,
    classes: Sequence[str] | None = None,
    opts: Sequence[Any] = (),
) -> Path:
    """Writes an ONNX file that takes an RGB picture of any size and gives its detections.

    With `int8`, its convolutions are in 8 bits, calibrated on those images.
    """
    file = Path(output).expanduser()
    if file.suffix.lower() != ".onnx":
        raise InputError(f"--output: {file} must end in .onnx.")
    outputs = Outputs(file.parent, "export")
    outputs.require_replaceable([file])
    cfg = detector_config(weights, config_file, classes)
    merge_opts(cfg, [*opts, "MODEL.DEVICE", "cpu"])
    images = load_unlabelled(int8, read_options(cfg)) if int8 else None
    model = to_onnx(trained := load_trained(cfg))
    return outputs.write(file, _in_8_bits(trained, model, images) if images else model)


def _in_8_bits(trained: Trained, model: bytes, images: ImageSet) -> bytes:
    require("onnxruntime")
    from ..deploy.int8 import CALIBRATED, agreement, quantise

    rows = images.spread(2 * CALIBRATED)
    seen, unseen = images.take(rows[::2]), images.take(rows[1::2] if len(rows) > 1 else rows)
    quantised = quantise(model, seen)
    if (ap50 := agreement(trained, model, quantised, unseen)) is None:
        logger.warning("The detector finds nothing in those images, so there is no check on it.")
    else:
        message = "On %d images, it has %.1f AP50 against the original's confident detections."
        logger.info(message, len(unseen), ap50)
    return quantised
