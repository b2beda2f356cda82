"""Names the files of other tools that get given as weights. It only looks at bytes and keys."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError

_A_DETECTOR = "Give a run's model_final.pth, or a Detectron2 checkpoint with its --config-file."
_A_TRUNK = "To start from a pretrained network, name it in MODEL.TIMM.NAME."
_ITS_RESULTS = "To score that model, give its detections to `evaluate --predictions`."
_ONNX = "an ONNX file", "Give the checkpoint that it was exported from."
_TORCHSCRIPT = "a TorchScript file", "Give the checkpoint that it was exported from."
_LFS = "a Git LFS pointer, with no weights in it", "Fetch the real file with `git lfs pull`."
_WEB_PAGE = "a web page", "Download the file that it links to."
_SAFETENSORS = (
    "a safetensors file",
    f"{_A_DETECTOR} For a timm network's, set MODEL.TIMM.NAME and MODEL.TIMM.FOLDER.",
)
_ULTRALYTICS = "an Ultralytics YOLO checkpoint", f"{_A_DETECTOR} {_ITS_RESULTS}"
_LIGHTNING = (
    "a PyTorch Lightning checkpoint",
    'If it holds a Detectron2 model, save that as {"model": model.state_dict()}.',
)
_TORCHVISION = "a torchvision model", f"{_A_DETECTOR} {_A_TRUNK}"
_TORCHVISION_DETECTOR = "a torchvision detector", f"{_A_DETECTOR} {_ITS_RESULTS}"
_CLASSIFIER = "a torchvision or timm classifier", f"{_A_DETECTOR} {_A_TRUNK}"

_BY_PICKLED_NAME = {
    b"ultralytics.": _ULTRALYTICS,
    b"models.yolo": _ULTRALYTICS,
    b"pytorch-lightning_version": _LIGHTNING,
    b"torchvision.models.": _TORCHVISION,
}
_BY_KEY_PREFIX = {
    ("rpn.head.", "head.classification_head."): _TORCHVISION_DETECTOR,
    ("layer1.", "features.", "stages.", "blocks.", "encoder.layers.", "fc."): _CLASSIFIER,
    ("model.0.conv.",): _ULTRALYTICS,
}
_HEAD_BYTES = 2**16


def _refusal(origin: str | Path, kind: tuple[str, str]) -> InputError:
    return InputError(f"{origin} is {kind[0]}, which cannot be used as weights. {kind[1]}")


def refuse_foreign_format(path: str | Path) -> None:
    """For files that are no pickle. A name says little: downloads get any suffix."""
    with open(path, "rb") as file:
        head = file.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise _refusal(path, _LFS)
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise _refusal(path, _WEB_PAGE)
    if head[4:10] == b'\0\0\0\0{"':  # the length of a JSON header, then the header
        raise _refusal(path, _SAFETENSORS)
    if head[:1] == b"\x08" and head[2:3] in (b"\x12", b"\x1a", b"\x22", b"\x28", b"\x32", b"\x3a"):
        raise _refusal(path, _ONNX)  # ModelProto's ir_version, then another of its fields
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise _refusal(path, _TORCHSCRIPT)


def refuse_foreign_objects(path: str | Path) -> None:
    """For a pickle that would not load as plain values."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            pickled = b"".join(map(archive.read, names))
    except zipfile.BadZipFile:
        with open(path, "rb") as file:
            pickled = file.read(_HEAD_BYTES)
    except OSError:
        return
    for name, kind in _BY_PICKLED_NAME.items():
        if name in pickled:
            raise _refusal(path, kind) from None


def refuse_foreign_keys(origin: str, content: Mapping[str, Any]) -> None:
    if "pytorch-lightning_version" in content:
        raise _refusal(origin, _LIGHTNING)
    state = content.get("model", content.get("state_dict", content))
    if isinstance(state, Mapping) and not content.get("matching_heuristics"):
        for prefixes, kind in _BY_KEY_PREFIX.items():
            if any(str(key).removeprefix("module.").startswith(prefixes) for key in state):
                raise _refusal(origin, kind)
