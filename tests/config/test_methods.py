import pytest

from domain_adapt.config.io import load_config, portable_settings
from domain_adapt.config.methods import apply_method
from domain_adapt.methods import METHODS
from domain_adapt.recipes.stages import list_stages
from helpers import assert_same_weights, write

OWN_STAGES = """
_BASE_: Base-RetinaNet-R18.yaml
ADAPT:
  STAGES:
    - {NAME: warm, SHARE: 1, OPTS: [ADAPT.TERMS, [], SOLVER.BASE_LR, 0.1]}
    - {NAME: main, SHARE: 3, OPTS: [SOLVER.BASE_LR, 0.01]}
"""


def applied(config, method):
    apply_method(cfg := load_config(config), method)
    return cfg


def kinds(cfg):
    return [(stage.slot.name, type(stage).__name__) for stage in list_stages(cfg, 100)][:-1]


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"daf"}))  # its detector differs
def test_a_method_replaces_every_other(method):
    wanted = portable_settings(load_config(METHODS[method]))
    for other in "auto", "dt-pl", "swda", "i3net-as-printed", "teacher-soft", "source-only":
        assert portable_settings(applied(METHODS[other], method)) == wanted


def test_a_runs_config_with_source_only_is_source_only(adapt, tmp_path):
    adapt(tmp_path / "auto", method="auto")
    adapt(tmp_path / "again", method="source-only", config_file=tmp_path / "auto/config.yaml")
    adapt(tmp_path / "plain", method="source-only")
    assert_same_weights(tmp_path / "plain", tmp_path / "again")


@pytest.mark.parametrize("method", [None, *METHODS])
def test_every_method_keeps_a_configs_own_stages(method, tmp_path):
    cfg = applied(write(tmp_path / "own.yaml", OWN_STAGES), method)
    slots = {stage.slot.name: stage.slot for stage in list_stages(cfg, 100)}
    assert [slots[name].cfg.SOLVER.BASE_LR for name in ("warm", "main")] == [0.1, 0.01]
    assert slots["main"].share == pytest.approx(3 * slots["warm"].share)
    shipped = list_stages(load_config(METHODS[method or "auto"]), 100)[-1].cfg.ADAPT
    for key in "TERMS", "LABELLED_TARGET", "TRANSLATED_SOURCE", "TARGET_COLORS":
        assert slots["main"].cfg.ADAPT[key] == shipped[key]
        assert not slots["warm"].cfg.ADAPT[key]


def test_a_translator_trains_between_a_configs_own_stages(tmp_path):
    assert kinds(applied(write(tmp_path / "own.yaml", OWN_STAGES), "dunit")) == [
        *(("warm", "TrainDetector"), ("translator", "TrainTranslator")),
        *(("main", "TranslateSource"), ("main", "TrainDetector")),
    ]


def test_a_config_keeps_its_method_unless_another_is_named():
    assert len(applied("ssd300/i3net.yaml", None).ADAPT.TERMS) == 4
    assert ("translator", "TrainTranslator") in kinds(applied("dunit/dunit.yaml", None))
    plain = applied("dunit/dunit.yaml", "source-only")
    assert kinds(plain) == [("adapt", "TrainDetector")]


@pytest.mark.parametrize(
    ("config", "rate"), [("Base-RetinaNet-R18.yaml", 0.0015), ("Base-FasterRCNN-R18.yaml", 0.001)]
)
def test_given_weights_keep_their_detectors_tuning(adapt, config, rate, tmp_path):
    adapt(tmp_path / "first", method="dt-pl", config_file=config, steps=1)
    adapt(tmp_path / "next", method="teacher", weights=tmp_path / "first/model_final.pth", steps=1)
    cfg = load_config(tmp_path / "next/config.yaml")
    assert (rate, 0.1) == (cfg.SOLVER.BASE_LR, cfg.SOLVER.TRUNK_LR_FACTOR)
    assert cfg.INPUT.MASK_SHARE == 0.3  # dt-pl's is 0
