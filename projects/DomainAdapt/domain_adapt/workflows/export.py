"""`domainadapt export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..checkpoint.loading import detector_config, load_trained
from ..config.io import merge_opts
from ..deploy.onnx_file import to_onnx
from ..errors import InputError
from ..outputs import Outputs
from .options import PathLike


def export(
    weights: PathLike,
    output: PathLike,
    *,
    config_file: PathLike | None = None,
    classes: Sequence[str] | None = None,
    opts: Sequence[Any] = (),
) -> Path:
    """Writes an ONNX file that takes an RGB picture of any size and gives its detections."""
    file = Path(output).expanduser()
    if file.suffix.lower() != ".onnx":
        raise InputError(f"--output: {file} must end in .onnx.")
    outputs = Outputs(file.parent, "export")
    outputs.require_replaceable([file])
    cfg = detector_config(weights, config_file, classes)
    merge_opts(cfg, [*opts, "MODEL.DEVICE", "cpu"])
    return outputs.write(file, to_onnx(load_trained(cfg)))
