"""Traces a detector into the bytes of an ONNX file."""

import io
import json
import warnings

import onnx
import torch

from ..checkpoint.building import Trained
from .graph import OPSET, DetectorGraph

_OUTPUTS = ["boxes", "scores", "labels"]


def to_onnx(trained: Trained) -> bytes:
    sizes = trained.cfg.INPUT.MIN_SIZE_TEST, trained.cfg.INPUT.MAX_SIZE_TEST
    graph = DetectorGraph(trained.detector.model, trained.cfg.INPUT.FORMAT, *sizes).eval()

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
    return model.SerializeToString()
