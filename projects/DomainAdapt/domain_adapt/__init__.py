"""Adapts an object detector to a new kind of image, with no new labels."""

from importlib import import_module
from typing import Any

from .errors import InputError
from .requirements import require

# Imported on first use, so that the command line starts without torch.
_MODULES = {
    "add_domain_adapt_config": ".registration",
    "extend_config": ".plugins",
    "register_domain_pair": ".data.catalog",
    "adapt": ".workflows.adapt",
    "check": ".workflows.check",
    "evaluate": ".workflows.evaluate",
    "export": ".workflows.export",
    "load": ".workflows.load",
    "predict": ".workflows.predict",
    "translate": ".workflows.translate",
    "train_net": ".workflows.train_net",
}
__all__ = ["InputError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require("detectron2", "torch", "torchvision", "cv2", "timm")
    return getattr(import_module(_MODULES[name], __name__), name)
