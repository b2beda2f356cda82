"""Brings settings that were written elsewhere, or earlier, to today's keys."""

from collections.abc import Mapping
from typing import Any

from detectron2.config import get_cfg

# Keys that only Detectron2's git main has. At these values they change nothing.
_NEWER_DEFAULTS = {
    "DATALOADER.REPEAT_SQRT": True,
    "FLOAT32_PRECISION": "",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
}


def migrate(settings: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    """`known` holds the keys of the config that the settings are for."""
    settings = {
        key: value
        for key, value in settings.items()
        if key in known or (key, value) not in _NEWER_DEFAULTS.items()
    }
    if (workers := settings.get("DATALOADER.NUM_WORKERS")) is not None:
        # -1 asks us to choose, but Detectron2's own loaders would reject it in a saved config.
        if automatic := str(workers).strip().startswith("-"):
            settings["DATALOADER.NUM_WORKERS"] = get_cfg().DATALOADER.NUM_WORKERS
        settings.setdefault("DATALOADER.AUTO_WORKERS", automatic)
    if (amp := settings.get("SOLVER.AMP.ENABLED")) is not None:
        settings.setdefault("MODEL.PRECISION", "fp32" if str(amp).lower() == "false" else "auto")
    if settings.get("MODEL.META_ARCHITECTURE") == "DUNIT":
        settings["MODEL.META_ARCHITECTURE"] = "JointTranslation"
    settings.pop("SOLVER.SPARE_STEPS", None)
    if not settings.keys().isdisjoint(["SOLVER.MAX_ITER", "SOLVER.MINUTES", "ADAPT.STAGES"]):
        settings.setdefault("SOLVER.STAGE_STEPS", [])  # they belong to the plan that is replaced
    return settings
