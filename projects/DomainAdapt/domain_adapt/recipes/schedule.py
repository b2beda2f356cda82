"""ADAPT.STAGES: which config holds when, and for how many steps."""

from dataclasses import dataclass

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..config.io import derive, pairs
from ..config.limits import check_limits, check_stages
from ..errors import InputError

BURN_IN = "burn-in"  # the stage that a user's own detector makes needless


@dataclass(frozen=True)
class Slot:
    """One entry of ADAPT.STAGES, with its part of the budget."""

    position: int
    name: str
    cfg: CfgNode
    share: float
    steps: range  # numbered through the whole run

    @property
    def is_a_round(self) -> bool:
        """Whether it is a round of self-training."""
        return self.cfg.ADAPT.LABELLED_TARGET


def divide_steps(cfg: CfgNode, total_steps: int) -> list[Slot]:
    """Divides the steps by share. The last slot always gets some; an earlier one may get none.
    A batch is rounded up, so that every process has as many of its images."""
    entries = cfg.ADAPT.STAGES
    check_stages(entries)
    shares = np.array([entry["SHARE"] for entry in entries], dtype=float)
    shares /= shares.sum()
    bounds = [0, *(shares.cumsum()[:-1] * total_steps).astype(int).tolist(), total_steps]
    slots = []
    for index, entry in enumerate(entries):
        name, steps = str(entry["NAME"]), range(*bounds[index : index + 2])
        origin = f"The OPTS of stage {name}"
        own = derive(cfg, pairs(entry.get("OPTS", []), origin), origin)
        check_limits(own)
        if spare := -own.SOLVER.IMS_PER_BATCH % (comm.get_world_size() * own.SOLVER.ACCUMULATE):
            own = derive(own, {"SOLVER.IMS_PER_BATCH": own.SOLVER.IMS_PER_BATCH + spare})
        slots.append(Slot(index, name, own, float(shares[index]), steps))
    return slots


def steps_by_stage(cfg: CfgNode) -> list[int]:
    """What each entry of ADAPT.STAGES trains for."""
    shares = [len(slot.steps) for slot in divide_steps(cfg, cfg.SOLVER.MAX_ITER)]
    steps = list(cfg.SOLVER.STAGE_STEPS) or shares
    if [*map(bool, steps)] != [*map(bool, shares)]:
        raise InputError(f"SOLVER.STAGE_STEPS must be empty, or like {shares}, not {steps}.")
    return steps
