"""Detector checkpoints. Loading runs no code, and weights that do not fit are an error."""

import logging
import pickle
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from torch import Tensor, nn

from ..config.io import Settings, portable_settings
from ..data.image_set import DROPPED, match_classes
from ..errors import InputError, listing
from ..files import replacing
from ..modeling import Detector
from .foreign_weights import refuse_foreign_format, refuse_foreign_keys, refuse_foreign_objects

logger = logging.getLogger(__name__)
FORMAT_VERSION = 1

PathManager.set_logging(False)  # iopath's telemetry prints a traceback on first use

# Buffers that older zoo files hold, and that the config now gives; and heads that give no boxes.
_NOT_WEIGHTS = re.compile(
    r"^pixel_(mean|std)$|(^|\.)anchor_generator\.cell_anchors\.|^roi_heads\.(mask|keypoint)_head\."
)
# Caffe2 has the batch statistics folded into its weights, and deformable offsets start at zero.
_NOT_FROM_IMAGENET = re.compile(r"\.(running_|num_batches_tracked|conv2_offset\.)")
_ARRAY_PARTS = {
    ("_codecs", "encode"),
    ("collections", "OrderedDict"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


@dataclass
class Weights:
    origin: str
    state: dict[str, Tensor]
    class_names: list[str] = field(default_factory=list)  # these three are empty in a stock file
    settings: Settings = field(default_factory=dict)
    translator: dict[str, Tensor] = field(default_factory=dict)
    backbone_only: bool = False  # an ImageNet model from Detectron2's zoo
    caffe2_names: bool = False


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed")
        return super().find_class(module, name)


def read_checkpoint(path: str | Path, lazily: bool = False) -> dict[str, Any]:
    """Read `lazily`, tensors stay in the file until they are used."""
    try:
        refuse_foreign_format(path)
        if str(path).lower().endswith(".pkl"):
            with open(path, "rb") as file:
                content = _ArrayUnpickler(file, encoding="latin1").load()
        else:
            mmap = lazily and zipfile.is_zipfile(path)
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
        version = int(content.get("format_version", FORMAT_VERSION))
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except InputError:
        raise
    except Exception:  # a damaged pickle can raise anything
        refuse_foreign_objects(path)
        raise InputError(
            f"{path}: not a checkpoint of tensors and plain values. It is damaged, or holds "
            'objects that would run code. Save it again as {"model": state_dict}.'
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade DomainAdapt to open it.")
    return content


def write_checkpoint(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        try:
            torch.save({"format_version": FORMAT_VERSION, **content}, file)
        except RuntimeError as error:  # torch hides a failed write behind an error of its own
            raise error.__context__ or error from None


def read_weights(location: str) -> Weights:
    """Reads a path or a URL."""
    try:
        path = PathManager.get_local_path(location)
    except (OSError, AssertionError) as error:
        raise InputError(f"{location}: cannot be fetched ({error}). Give a local copy.") from None
    content = read_checkpoint(path, lazily=True)
    refuse_foreign_keys(location, content)
    caffe2 = location.lower().endswith(".pkl") and "model" not in content
    arrays = content.get("blobs" if caffe2 else "model", content)
    if not isinstance(arrays, dict) or not any(
        hasattr(value, "shape") for value in arrays.values()
    ):
        raise InputError(f'{location} holds no weights. Expected {{"model": state_dict}}.')
    state = {
        key: value if isinstance(value, Tensor) else torch.tensor(value)
        for key, value in arrays.items()
        if hasattr(value, "shape") and not _NOT_WEIGHTS.search(key)
    }
    if caffe2 or content.get("matching_heuristics"):
        state = {key: value for key, value in state.items() if not key.endswith("_momentum")}
        return Weights(location, state, backbone_only=True, caffe2_names=caffe2)
    if "format_version" not in content:
        return Weights(location, state)
    return Weights(
        location, state, content["class_names"], content["config"], content.get("translator", {})
    )


def detector_settings(cfg: CfgNode) -> Settings:
    """The keys that describe the detector alone."""
    settings = {
        key: value
        for key, value in portable_settings(cfg).items()
        if key.startswith(("MODEL.", "INPUT.", "ADAPT.")) or key == "TEST.DETECTIONS_PER_IMAGE"
        if not key.startswith("ADAPT.") or "IN_FEATURE" in key
    }
    for key in "WEIGHTS", "CLASS_NAMES", "PRECISION", "FAST_CPU_CONV", "TIMM.FOLDER":
        settings.pop(f"MODEL.{key}", None)
    return settings | {
        "MODEL.META_ARCHITECTURE": cfg.MODEL.DETECTOR,
        "MODEL.TIMM.PRETRAINED": False,
    }


def as_weights(
    detector: Detector,
    cfg: CfgNode,
    class_names: Sequence[str],
    translator: nn.Module | None = None,
) -> Weights:
    """What `read_weights` would give for the file that `save_detector` writes."""

    def state(module: nn.Module) -> dict[str, Tensor]:
        return {key: value.cpu().contiguous() for key, value in module.state_dict().items()}

    weights = Weights("", state(detector.model), [*class_names], detector_settings(cfg))
    if translator is not None:
        weights.translator = state(translator)
        weights.settings["ADAPT.TRANSLATOR"] = cfg.ADAPT.TRANSLATOR
    return weights


def save_detector(
    path: Path,
    detector: Detector,
    cfg: CfgNode,
    class_names: Sequence[str],
    translator: nn.Module | None = None,
) -> None:
    weights = as_weights(detector, cfg, class_names, translator)
    content = {"model": weights.state, "config": weights.settings, "class_names": [*class_names]}
    write_checkpoint(path, content | ({"translator": weights.translator} if translator else {}))


def load_weights(detector: Detector, weights: Weights, class_names: Sequence[str]) -> None:
    """Loads into a detector of `class_names`. Classifier rows follow their classes' names."""
    own, state = detector.model.state_dict(), detector.completed(dict(weights.state))
    if weights.backbone_only:
        state = align_and_update_state_dicts(own, state, c2_conversion=weights.caffe2_names)
        required = _pretrained_keys(list(own))
        state = {
            key: state.get(key, own[key]) for key in own if key in state or key not in required
        }
    elif weights.class_names and list(class_names) != weights.class_names:
        state |= _carry_classes_over(detector, weights, class_names)

    misfits = {
        "missing": [key for key in own if key not in state],
        "not in the model": [key for key in state if key not in own],
        "of another shape": [
            f"{key} {list(state[key].shape)} for {list(own[key].shape)}"
            for key in own
            if key in state and state[key].shape != own[key].shape
        ],
    }
    if found := [f"Keys {kind}: {listing(keys, 4)}." for kind, keys in misfits.items() if keys]:
        mend = "Give the config and the classes (--classes) that it was trained with."
        raise InputError(f"{weights.origin} does not fit the model. {' '.join(found)} {mend}")
    detector.model.load_state_dict(state)


def _pretrained_keys(keys: list[str]) -> set[str]:
    """What an ImageNet model must fill: the trunk, whose last stage a C4 model has in its head."""
    pyramid = any(key.startswith("backbone.bottom_up.") for key in keys)
    trunk = "backbone.bottom_up." if pyramid else "backbone.", "roi_heads.res5."
    return {key for key in keys if key.startswith(trunk) and not _NOT_FROM_IMAGENET.search(key)}


def _carry_classes_over(
    detector: Detector, weights: Weights, class_names: Sequence[str]
) -> dict[str, Tensor]:
    old_rows = match_classes(class_names, weights.class_names).tolist()
    fresh = [name for name, row in zip(class_names, old_rows, strict=True) if row == DROPPED]
    logger.info(
        "%s knows %d of the %d classes.%s",
        *(weights.origin, len(class_names) - len(fresh), len(class_names)),
        f" These start untrained: {listing(fresh)}." if fresh else "",
    )
    carried = {}
    for key, value in detector.model.state_dict().items():
        layout = next(
            (rows for prefix, rows in detector.class_rows.items() if key.startswith(prefix)), None
        )
        if layout is None or key not in weights.state:
            continue
        width, background = layout
        sources = old_rows + [-1] * background
        old, old_count = weights.state[key], len(weights.class_names) + background
        if (len(old) * len(sources), old.shape[1:]) == (len(value) * old_count, value.shape[1:]):
            rows = value.unflatten(0, (-1, len(sources), width)).clone()
            old = old.unflatten(0, (-1, old_count, width))
            for row, source in enumerate(sources):
                if source != DROPPED:
                    rows[:, row] = old[:, source]
            carried[key] = rows.flatten(0, 2)
    return carried
