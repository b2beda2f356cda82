"""What `--method` does to a config: it replaces that config's method, and keeps its detector."""

from functools import cache
from typing import Any

from detectron2.config import CfgNode

from ..files import read_yaml
from ..methods import CONFIGS, DEFAULT_METHOD, METHODS
from .io import Settings, default_config, derive, flatten, load_config, merge, merge_file, pairs
from .limits import check_stages

Stages = list[dict[str, Any]]
_SCHEDULE = CONFIGS / "Base-Schedule.yaml"
# A config that moves one of these off its default, in any stage, has a method.
_SWITCHES = (
    *("ADAPT.TERMS", "ADAPT.LABELLED_TARGET", "ADAPT.TRANSLATED_SOURCE", "ADAPT.TARGET_COLORS"),
    *("ADAPT.SELECT", "ADAPT.LABELLER.CONFIG", "ADAPT.LABELLERS", "ADAPT.TRANSLATOR"),
    "ADAPT.PRETRAINED",
)
_ARCHITECTURE = "MODEL.META_ARCHITECTURE"


@cache
def _defaults() -> Settings:
    return flatten(default_config())


@cache
def _shipped() -> list[Settings]:
    return [flatten(read_yaml(file)) for file in METHODS.values()]


def method_keys() -> set[str]:
    """The switches, and whatever else any shipped method sets."""
    return set(_SWITCHES).union(*_shipped()) - {"_BASE_", "ADAPT.STAGES"}


def _switched_on(settings: Settings) -> list[str]:
    cfg = flatten(derive(default_config(), settings))
    return [key for key in _SWITCHES if cfg[key] != _defaults()[key]]


def _opts(stage: dict[str, Any]) -> Settings:
    return pairs(stage.get("OPTS", []), f"The OPTS of stage {stage['NAME']}")


def _with_opts(stage: dict[str, Any], opts: Settings) -> dict[str, Any]:
    return stage | {"OPTS": [word for pair in opts.items() for word in pair]}


def _has_a_method(cfg: CfgNode) -> bool:
    own = {key: flatten(cfg)[key] for key in _SWITCHES}
    return any(map(_switched_on, [own, *map(_opts, cfg.ADAPT.STAGES)]))


def _own_schedule(stages: Stages) -> Stages:
    """The stages that a user wrote, less what they switch on. None of the shipped ones."""
    shipped = [_defaults(), flatten(read_yaml(_SCHEDULE)), *_shipped()]
    lists = [settings["ADAPT.STAGES"] for settings in shipped if "ADAPT.STAGES" in settings]
    if any(stages in (entries, entries[1:]) for entries in lists):  # --weights drops burn-in
        return []
    kept = []
    for stage in stages:
        if _ARCHITECTURE not in (opts := _opts(stage)):  # that one trains a translator
            switched = _switched_on(opts)
            kept.append(_with_opts(stage, {k: v for k, v in opts.items() if k not in switched}))
    return kept


def _within(schedule: Stages, stages: Stages) -> Stages:
    """A method's `stages` on a user's `schedule`: its first stage is like the method's first, and
    the others like the last. A stage that trains a translator comes before those."""
    first, last = (
        {key: value for key, value in _opts(stage).items() if key in _SWITCHES}
        for stage in (stages[0], stages[-1])
    )
    joined = [_with_opts(stage, _opts(stage) | last) for stage in schedule]
    if len(schedule) > 1:
        joined[0] = _with_opts(schedule[0], _opts(schedule[0]) | first)
    total, place = sum(float(stage["SHARE"]) for stage in schedule), int(len(schedule) > 1)
    for stage in (stage for stage in stages if _ARCHITECTURE in _opts(stage)):
        joined.insert(place, stage | {"SHARE": total * stage["SHARE"] / (1 - stage["SHARE"])})
    return joined


def apply_method(cfg: CfgNode, method: str | None) -> None:
    """With no `method`, a config that has one keeps it, and any other gets the default."""
    check_stages(cfg.ADAPT.STAGES)
    has_a_method, schedule = _has_a_method(cfg), _own_schedule(cfg.ADAPT.STAGES)
    if _defaults()["ADAPT.STAGES"] == cfg.ADAPT.STAGES:
        # A detector's own schedule may be for days on many GPUs; this one suits any budget.
        merge_file(cfg, _SCHEDULE)
    if has_a_method and method is None:
        return
    if has_a_method:
        merge(cfg, {key: _defaults()[key] for key in method_keys()})
    cfg.ADAPT.STAGES = plain = load_config(_SCHEDULE).ADAPT.STAGES
    merge_file(cfg, METHODS[method or DEFAULT_METHOD], own_folder_only=True)
    if schedule:
        has_stages = plain != cfg.ADAPT.STAGES
        cfg.ADAPT.STAGES = _within(schedule, cfg.ADAPT.STAGES) if has_stages else schedule


def take_tuning(cfg: CfgNode) -> None:
    """Gives a config from a checkpoint, which describes a detector alone, the schedule and the
    rates of the shipped config of that detector, and no trace of the method that trained it."""
    merge(cfg, {key: _defaults()[key] for key in method_keys()})
    for file in sorted(CONFIGS.glob("Base-*.yaml")):
        base = load_config(file)
        same = [(own.MODEL.DETECTOR, own.MODEL.BACKBONE.NAME) for own in (base, cfg)]
        if same[0] == same[1] and _defaults()["ADAPT.STAGES"] != base.ADAPT.STAGES:
            tuning = {k: v for k, v in flatten(base).items() if k.startswith(("SOLVER.", "ADAPT."))}
            merge(cfg, {key: value for key, value in tuning.items() if "IN_FEATURE" not in key})
