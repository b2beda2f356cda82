"""The ranges of the config's numbers, checked before training instead of failing inside it."""

import math
import re
from collections.abc import Callable
from typing import Any

from detectron2.config import CfgNode

from ..errors import InputError
from .io import flatten

MIN_SIDE = 64

_RULES: list[tuple[str, Callable[[Any], bool], list[str]]] = [
    (
        "above 0",
        lambda value: 0 < value < math.inf,
        [
            "ADAPT.RJCA.TEMPERATURE",
            "ADAPT.DAF.REGIONS",
            "INPUT.MAX_SIZE_TEST",
            "INPUT.REUSE",
            "MODEL.DUNIT.BLOCKS",
            "MODEL.DUNIT.WIDTH",
            "TEST.TRANSLATION.INPUTS",
            "TEST.TRANSLATION.PAIRS",
            "TEST.TRANSLATION.STYLES",
            "SOLVER.ACCUMULATE",
            "SOLVER.BASE_LR",
            "SOLVER.CHECKPOINT_PERIOD",
            "SOLVER.IMS_PER_BATCH",
            "SOLVER.MAX_ITER",
        ],
    ),
    (
        "0 or more",
        lambda value: 0 <= value < math.inf,
        [
            "INPUT.MIN_SIZE_TEST",
            "DATALOADER.CACHE_MB",
            "SOLVER.MINUTES",
            "SOLVER.WEIGHT_DECAY",
            "SOLVER.WARMUP_ITERS",
            "ADAPT.GUARD.HELD_OUT",
            "ADAPT.LABELLER_IMAGES",
            "ADAPT.LABELLER_SIZE",
        ],
    ),
    ("from 0 to 100", lambda value: 0 <= value <= 100, ["INPUT.PASTE", "ADAPT.GUARD.MIN_AP50"]),
    ("from 1 to 10", lambda value: 1 <= value <= 10, ["INPUT.STRETCH"]),
    (
        "from 0 to 1",
        lambda value: 0 <= value <= 1,
        [
            "ADAPT.START",
            "ADAPT.RAMP",
            "ADAPT.TRANSLATED_SHARE",
            "ADAPT.WST.THRESHOLD",
            "ADAPT.TARGET_COLORS",
            "ADAPT.TEACHER.DOUBT",
            "ADAPT.TEACHER.MOMENTUM",
            "INPUT.CLOSE_MOSAIC",
            "INPUT.DEGRADE",
            "INPUT.MASK_SHARE",
            "INPUT.MOSAIC",
            "SOLVER.AVERAGE",
            "ADAPT.DCBR.TAU",
            "ADAPT.DCBR.THETA",
            "ADAPT.RJCA.RHO",
            "SOLVER.MOMENTUM",
        ],
    ),
    (
        "between 0 and 1",
        lambda value: 0 < value < 1,
        [
            "ADAPT.BACKGROUND_SCORE",
            "ADAPT.BSR.BACKGROUND",
            "ADAPT.LABELLED_SHARE",
            "DATASETS.LABELLED_TARGET_SHARE",
        ],
    ),
    ("below 2**63", lambda value: value < 2**63, ["SEED"]),
    (
        "two numbers above 0, the lower first",
        lambda pair: len(pair) == 2 and 0 < pair[0] <= pair[1],
        ["INPUT.SCALE_JITTER"],
    ),
    (
        f"a height and a width of {MIN_SIDE} or more",
        lambda pair: not pair or (len(pair) == 2 and min(map(int.__int__, pair)) >= MIN_SIDE),
        ["INPUT.TRAIN_SIZE"],
    ),
    (
        "a height and a width",
        lambda v: not v or (len(v) == 2 and min(v) > 0),
        ["INPUT.SOURCE_SIZE"],
    ),
    ("seven sizes above 0", lambda v: len(v) == 7 and min(v) > 0, ["MODEL.SSD.ANCHOR_SIZES"]),
    ("counts of steps", lambda v: all(int.__int__(n) >= 0 for n in v), ["SOLVER.STAGE_STEPS"]),
    ("one level or more", bool, ["ADAPT.RJCA.IN_FEATURES"]),
]


def check_limits(cfg: CfgNode) -> None:
    settings = flatten(cfg)
    for wanted, holds, keys in _RULES:
        for key in keys:
            try:
                valid = holds(settings[key])
            except TypeError:
                valid = False
            if not valid:
                raise InputError(f"{key} must be {wanted}, not {settings[key]!r}.")
    if cfg.SOLVER.IMS_PER_BATCH % cfg.SOLVER.ACCUMULATE:
        raise InputError(
            f"SOLVER.IMS_PER_BATCH must be a multiple of {cfg.SOLVER.ACCUMULATE} "
            f"(SOLVER.ACCUMULATE), not {cfg.SOLVER.IMS_PER_BATCH}."
        )


def check_stages(stages: list[Any]) -> None:
    try:
        names = [str(stage["NAME"]) for stage in stages]
        valid = (
            all(0 < float(stage["SHARE"]) < math.inf for stage in stages)
            and len(set(names)) == len(names) > 0
            and all(re.fullmatch(r"[\w-]+", name) for name in names)
            and all(stage.keys() <= {"NAME", "SHARE", "OPTS"} for stage in stages)
            and all(isinstance(stage.get("OPTS", []), list | tuple) for stage in stages)
        )
    except (KeyError, TypeError, ValueError):
        valid = False
    if not valid:
        raise InputError(
            "ADAPT.STAGES: each stage needs a one-word NAME of its own and a SHARE above 0, "
            "and may have a list of OPTS."
        )
