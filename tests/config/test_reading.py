from pathlib import Path

import detectron2
import numpy as np
import pytest
from detectron2.config import get_cfg

from domain_adapt import InputError, add_domain_adapt_config
from domain_adapt.config.io import flatten, load_config, portable_settings, to_yaml
from domain_adapt.files import read_yaml
from domain_adapt.methods import CONFIGS
from helpers import ROOT, write

SMALL = "Base-RetinaNet-R18.yaml"


@pytest.mark.parametrize(
    "file", sorted(CONFIGS.rglob("*.yaml")), ids=lambda f: str(f.relative_to(CONFIGS))
)
def test_shipped_configs_read_the_same_in_detectron2_and_after_saving(file, tmp_path):
    stock = get_cfg()
    add_domain_adapt_config(stock)
    stock.merge_from_file(str(file), allow_unsafe=False)
    ours = portable_settings(load_config(file))
    assert portable_settings(stock) == ours
    assert portable_settings(load_config(write(tmp_path / "saved.yaml", to_yaml(ours)))) == ours


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("SOLVER.BASE_LR", "1", 1.0),
        ("SOLVER.BASE_LR", "1e-4", 1e-4),
        ("SOLVER.MAX_ITER", "1e3", 1000),
        ("OUTPUT_DIR", "2024", "2024"),
        ("MODEL.TIMM.PRETRAINED", "false", False),
        ("DATASETS.TRAIN", "my data/train", ("my data/train",)),
        ("DATASETS.TRAIN", "('a', 'b')", ("a", "b")),
        ("DATASETS.TRAIN", "(a,)", ("a",)),
        ("ADAPT.TERMS", "[DCBR, RJCA]", ["DCBR", "RJCA"]),
    ],
)
def test_values_as_people_type_them(key, typed, value):
    found = flatten(load_config(SMALL, [key, typed]))[key]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (["SOLVER.BASELR", "1"], "Did you mean SOLVER.BASE_LR"),
        (["SOLVER.MAX_ITER", "1.5"], "SOLVER.MAX_ITER takes"),
        (["SOLVER.MAX_ITER", "1e999"], "SOLVER.MAX_ITER takes"),
        (["SOLVER.MAX_ITER", "True"], "SOLVER.MAX_ITER takes"),
        (["SOLVER.MAX_ITER"], "has no value"),
    ],
)
def test_bad_options(opts, message):
    with pytest.raises(InputError, match=message):
        load_config(SMALL, opts)


def test_a_key_that_is_set_is_not_fitted():
    assert "INPUT.MIN_SIZE_TEST" in load_config(SMALL).FIT_TO_DATA
    assert "INPUT.MIN_SIZE_TEST" not in load_config(SMALL, ["INPUT.MIN_SIZE_TEST", 800]).FIT_TO_DATA


def test_detectron2s_own_retinanet_config_loads():
    file = (
        Path(detectron2.__file__).parent
        / "model_zoo/configs/COCO-Detection/retinanet_R_50_FPN_1x.yaml"
    )
    stock = get_cfg()
    stock.merge_from_file(str(file))
    ours = load_config(file)
    assert ours.DATASETS.TRAIN == ("coco_2017_train",)
    assert np.allclose(ours.MODEL.ANCHOR_GENERATOR.SIZES, stock.MODEL.ANCHOR_GENERATOR.SIZES)


@pytest.mark.parametrize("call", ["eval", "os.system"])
def test_a_config_cannot_run_code(call, tmp_path):
    code = {"eval": f"open('{tmp_path}/ran', 'w')", "os.system": f"touch {tmp_path}/ran"}[call]
    with pytest.raises(InputError, match="not plain YAML"):
        load_config(write(tmp_path / "a.yaml", f'SEED: !!python/object/apply:{call} ["{code}"]'))
    assert not (tmp_path / "ran").exists()


def test_a_newer_detectron2s_keys_load_only_where_they_change_nothing(tmp_path):
    assert load_config(write(tmp_path / "a.yaml", "SEED: 3\nSOLVER: {NUM_DECAYS: 3}")).SEED == 3
    with pytest.raises(InputError, match="BASE_LR_END"):
        load_config(write(tmp_path / "a.yaml", "SOLVER: {BASE_LR_END: 0.1}"))


def test_a_base_loop_is_refused(tmp_path):
    with pytest.raises(InputError, match="leads back"):
        load_config(write(tmp_path / "a.yaml", "_BASE_: a.yaml"))


def test_a_config_that_the_release_saved_opens_whole():
    """Never write the fixture again: it stands for the configs that users have."""
    file = ROOT / "tests/fixtures/format_1_auto.yaml"
    saved, cfg = flatten(read_yaml(file)), load_config(file)
    assert (saved.pop("DATALOADER.NUM_WORKERS"), cfg.DATALOADER.AUTO_WORKERS) == (-1, True)
    del saved["VERSION"]
    assert portable_settings(cfg).items() >= saved.items()
    assert cfg.ADAPT.GUARD.HELD_OUT == 0


def test_a_base_is_found_among_the_shipped_configs(tmp_path):
    assert load_config(write(tmp_path / "a.yaml", "_BASE_: methods/auto.yaml")).ADAPT.SELECT


@pytest.mark.parametrize(
    ("opts", "precision"),
    [
        (["SOLVER.AMP.ENABLED", "false"], "fp32"),
        (["SOLVER.AMP.ENABLED", True], "auto"),
        (["SOLVER.AMP.ENABLED", False, "MODEL.PRECISION", "bf16"], "bf16"),
    ],
)
def test_detectron2s_switch_sets_the_precision(opts, precision):
    assert precision == load_config("Base-SSD300.yaml", opts).MODEL.PRECISION
