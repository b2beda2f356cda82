"""A recipe is a list of stages. Each starts from the detector that the one before it left."""

import re
from dataclasses import dataclass

import numpy as np
from detectron2.config import CfgNode

from ..config_io import merge_opts
from ..errors import InputError
from .limits import check_limits

BURN_IN = "burn-in"  # the stage that a user's own detector makes needless
_FEWEST_REDRAWN = 32


@dataclass(frozen=True)
class Stage:
    name: str
    cfg: CfgNode
    share: float
    steps: range  # numbered through the whole run

    def progress(self, step: int) -> float:
        return (step - self.steps.start) / len(self.steps)


def distinct_views(cfg: CfgNode, steps: int) -> int:
    """How many different views a stage of `steps` shows."""
    return max(1, steps * cfg.SOLVER.IMS_PER_BATCH // cfg.INPUT.REUSE)


def redrawn_count(stages: list[Stage], steps: int) -> int:
    """The most source images that a run of `steps` translates: one for each view that shows one."""
    users = (stage for stage in stages if stage.cfg.ADAPT.TRANSLATED_SOURCE)
    views = sum(stage.share * steps * stage.cfg.SOLVER.IMS_PER_BATCH for stage in users)
    return max(_FEWEST_REDRAWN, round(views)) if views else 0


def plan_stages(cfg: CfgNode, total_steps: int) -> list[Stage]:
    """Divides the steps by share. The last stage always gets some; an earlier one may get none."""
    try:
        names = [str(entry["NAME"]) for entry in cfg.ADAPT.STAGES]
        shares = np.array([entry["SHARE"] for entry in cfg.ADAPT.STAGES], dtype=float)
        valid = (
            shares.min() > 0
            and len(set(names)) == len(names)
            and all(re.fullmatch(r"[\w-]+", name) for name in names)
            and all(entry.keys() <= {"NAME", "SHARE", "OPTS"} for entry in cfg.ADAPT.STAGES)
        )
    except (KeyError, TypeError, ValueError):
        valid = False
    if not valid:
        raise InputError(
            "ADAPT.STAGES: each stage needs a one-word NAME of its own and a SHARE above 0, "
            "and may have OPTS."
        )
    shares /= shares.sum()
    ends = (shares.cumsum()[:-1] * total_steps).astype(int).tolist()
    bounds = [0, *ends, total_steps]
    stages: list[Stage] = []
    for index, entry in enumerate(cfg.ADAPT.STAGES):
        stage_cfg = cfg.clone()
        merge_opts(stage_cfg, entry.get("OPTS", []), f"The OPTS of stage {names[index]}")
        check_limits(stage_cfg)
        translators = (stage.cfg.MODEL.META_ARCHITECTURE == "DUNIT" for stage in stages)
        if stage_cfg.ADAPT.TRANSLATED_SOURCE and not any(translators):
            raise InputError("ADAPT.TRANSLATED_SOURCE needs an earlier stage that trains DUNIT.")
        stages.append(
            Stage(names[index], stage_cfg, shares[index], range(*bounds[index : index + 2]))
        )
    return stages
