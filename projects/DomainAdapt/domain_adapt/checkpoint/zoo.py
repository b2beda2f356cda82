"""Detectors of Detectron2's model zoo, by name."""

import warnings
from dataclasses import replace
from pathlib import Path

import detectron2
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from ..config.io import load_config, portable_settings
from ..errors import InputError, suggestion
from .weights import Weights, read_weights

_CONFIGS = Path(detectron2.__file__).parent / "model_zoo" / "configs"
_FOLDERS = {  # by how a model's name starts
    "faster": "COCO-Detection",
    "retinanet": "COCO-Detection",
    "mask": "COCO-InstanceSegmentation",
}


def _known() -> dict[str, str]:
    """By name, each model's config."""
    files = (f for start, own in _FOLDERS.items() for f in (_CONFIGS / own).glob(f"{start}*.yaml"))
    return {file.stem: file.relative_to(_CONFIGS).as_posix() for file in files}


def is_zoo_model(location: str) -> bool:
    in_zoo = location.rpartition("/")[0] in _FOLDERS.values() or location in _known()
    return in_zoo and not Path(location).exists()


def read_zoo_model(location: str) -> Weights:
    """Such as COCO-Detection/retinanet_R_50_FPN_3x, with or without its folder and .yaml."""
    name, known = location.rpartition("/")[2].removesuffix(".yaml"), _known()
    if name not in known:
        hint = suggestion(name, known)
        raise InputError(
            f"Detectron2's zoo has no Faster R-CNN, Mask R-CNN or RetinaNet {name}.{hint}"
        )
    with warnings.catch_warnings(action="ignore"):  # of its pkg_resources
        from detectron2.model_zoo import get_checkpoint_url
    settings = {
        key: value
        for key, value in portable_settings(load_config(_CONFIGS / known[name])).items()
        if key.startswith(("MODEL.", "INPUT.")) and key != "MODEL.WEIGHTS"
    }
    weights = read_weights(get_checkpoint_url(known[name]))
    class_names = [entry["name"] for entry in COCO_CATEGORIES if entry["isthing"]]
    return replace(weights, origin=location, class_names=class_names, settings=settings)
