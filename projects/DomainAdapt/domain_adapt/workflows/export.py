"""`domainadapt export`."""

import io
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch

from ..config_io import merge_opts
from ..errors import InputError
from ..modeling.onnx_graph import OPSET, DetectorGraph
from ..outputs import Outputs
from .trained import PathLike, detector_config, load_trained

_OUTPUTS = ["boxes", "scores", "labels"]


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
    trained, options = load_trained(cfg), cfg.INPUT
    sizes = trained.cfg.INPUT.MIN_SIZE_TEST, trained.cfg.INPUT.MAX_SIZE_TEST
    graph = DetectorGraph(trained.detector.model, options.FORMAT, *sizes).eval()

    serialised = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # tracing warns of every assert
        torch.onnx.export(
            graph,
            (torch.zeros(300, 400, 3, dtype=torch.uint8),),
            serialised,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=_OUTPUTS,
            dynamic_axes={"image": {0: "height", 1: "width"}}
            | {name: {0: "detections"} for name in _OUTPUTS},
            opset_version=OPSET,
            dynamo=False,  # torch.export cannot follow Detectron2's anchors
        )
    model = onnx.load_from_string(serialised.getvalue())
    onnx.helper.set_model_props(model, {"class_names": json.dumps(trained.class_names)})
    return outputs.write(file, model.SerializeToString())
