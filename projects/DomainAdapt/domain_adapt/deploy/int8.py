"""Quantises an exported detector's convolutions to 8 bits, and measures what that changes."""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from ..checkpoint.building import Trained
from ..data.image_set import ImageSet
from ..evaluation.coco import coco_scores
from ..inference.detections import DETECTION
from ..labelling.thresholds import as_pseudo_labels

CALIBRATED = 32  # images; as many others are compared on
# With convolutions, these stay in 8 bits, so that a trunk never goes back to floats.
_BETWEEN = "Add", "Relu", "MaxPool"


def _inputs(images: ImageSet) -> Iterator[dict[str, np.ndarray]]:
    return ({"image": np.asarray(images.image(index))} for index in range(len(images)))


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, images: ImageSet) -> None:
        self._inputs = _inputs(images)

    def get_next(self) -> Any:
        return next(self._inputs, None)


def _quantised_nodes(graph: onnx.GraphProto) -> list[str]:
    """A box's edges need more than 256 levels, and the first convolution would gain nothing."""
    first = next(node for node in graph.node if node.op_type == "Conv")
    maps, names = set(first.output), []
    for node in graph.node:
        is_between = node.op_type in _BETWEEN and maps.issuperset(node.input)
        if is_between or (node.op_type == "Conv" and node is not first):
            if node.name != first.name and not any(x in node.name for x in _IN_FLOATS):
                names.append(node.name)
            maps.update(node.output)
    return names


_IN_FLOATS = "bbox_pred", "anchor_deltas"


def quantise(model: bytes, images: ImageSet) -> bytes:
    """Weights take 7 bits, since a CPU without VNNI overflows on 8."""
    loaded = onnx.load_from_string(model)
    logging.getLogger().addFilter(quiet := lambda record: "onnxruntime" not in record.pathname)
    with tempfile.TemporaryDirectory() as folder:
        quantization.quantize_static(
            loaded,
            file := Path(folder, "int8.onnx"),
            _Calibration(images),
            op_types_to_quantize=["Conv", *_BETWEEN],
            nodes_to_quantize=_quantised_nodes(loaded.graph),
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        logging.getLogger().removeFilter(quiet)
        return file.read_bytes()


def onnx_detections(model: bytes, images: ImageSet) -> np.ndarray:
    session, tables = onnxruntime.InferenceSession(model), []
    for index, inputs in enumerate(_inputs(images)):
        boxes, scores, labels = session.run(None, inputs)
        tables.append(table := np.empty(len(boxes), DETECTION))
        table["image"], table["xyxy"], table["score"], table["label"] = index, boxes, scores, labels
    return np.concatenate(tables)


def agreement(trained: Trained, original: bytes, other: bytes, images: ImageSet) -> float | None:
    """The AP50 of `other` against the confident detections of `original`, if it has any."""
    found, options = onnx_detections(original, images), trained.cfg.ADAPT.TEACHER
    labels = as_pseudo_labels(images, found, trained.class_names, options)
    if not len(labels.objects):
        return None
    return coco_scores(replace(labels, boxes=labels.objects), onnx_detections(other, images))[
        "AP50"
    ]
