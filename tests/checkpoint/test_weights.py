import json
import os
import pickle

import numpy as np
import pytest
import torch

from domain_adapt import InputError, predict
from domain_adapt.checkpoint.weights import Weights, load_weights, read_weights
from helpers import ROOT, STOCK_BACKBONE, tiny_model

SMALL = "Base-RetinaNet-R18.yaml"


@pytest.fixture
def detector():
    return tiny_model(SMALL).detector


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda state: {f"module.{key}": value for key, value in state.items()},
            "not in the model: module",
        ),
        (lambda state: dict(list(state.items())[:-1]), "missing: head.bbox_pred.bias"),
        (
            lambda state: state | {"head.cls_score.bias": torch.zeros(5)},
            r"cls_score.bias \[5\] for \[45\]",
        ),
    ],
)
def test_weights_that_do_not_fit_are_listed(detector, change, message):
    with pytest.raises(InputError, match=message):
        load_weights(detector, Weights("file", change(detector.model.state_dict())), "abc")


@pytest.mark.parametrize(
    ("config", "key"), [(SMALL, "head.cls_score"), ("Base-SSD300.yaml", "head.cls_score.2")]
)
def test_classifier_rows_follow_their_names(config, key):
    old, new = tiny_model(config, "SEED", 1, classes="abcd").detector, tiny_model(config).detector
    extra = old.class_rows["head.cls_score"][1]

    def rows(detector):
        return detector.model.state_dict()[f"{key}.weight"].unflatten(
            0, (-1, detector.num_classes + extra)
        )

    untrained = rows(new)[:, 1].clone()
    load_weights(new, Weights("file", old.model.state_dict(), list("abcd")), ["D", "x", "a"])
    assert rows(new)[:, [0, *range(2, 3 + extra)]].equal(rows(old)[:, [3, 0, *range(4, 4 + extra)]])
    assert rows(new)[:, 1].equal(untrained)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_model_zoo_pickle_loads(detector, protocol, tmp_path):
    state = tiny_model(SMALL, "SEED", 1).detector.model.state_dict()
    arrays = {key: value.numpy() for key, value in state.items()}
    arrays |= {"pixel_mean": np.zeros(3), "anchor_generator.cell_anchors.0": np.zeros((9, 4))}
    (tmp_path / "zoo.pkl").write_bytes(
        pickle.dumps({"model": arrays, "__author__": "zoo"}, protocol)
    )
    load_weights(detector, read_weights(str(tmp_path / "zoo.pkl")), "abc")
    torch.testing.assert_close(detector.model.state_dict(), state)


def test_an_imagenet_pickle_fills_the_trunk_or_is_refused(tmp_path):
    detector = tiny_model(SMALL, *STOCK_BACKBONE).detector
    trunk = detector.model.backbone.bottom_up
    arrays = {
        key: np.full(value.shape, 0.5, np.float32) for key, value in trunk.state_dict().items()
    }

    def load(arrays):
        (tmp_path / "R.pkl").write_bytes(
            pickle.dumps({"model": arrays, "matching_heuristics": True})
        )
        load_weights(detector, read_weights(str(tmp_path / "R.pkl")), "abc")

    load(arrays | {"fc.weight": np.zeros(3)})
    assert all((value == 0.5).all() for value in trunk.state_dict().values())
    with pytest.raises(InputError, match=r"missing: backbone\.bottom_up\.stem"):
        load(dict(list(arrays.items())[1:]))


@pytest.mark.parametrize("suffix", ["pkl", "pth"])
def test_a_checkpoint_cannot_run_code(suffix, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with (tmp_path / f"a.{suffix}").open("wb") as file:
        (pickle.dump if suffix == "pkl" else torch.save)({"model": MakesAFolder()}, file)
    with pytest.raises(InputError, match="would run code"):
        read_weights(file.name)
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_is_refused(tmp_path):
    torch.save({"format_version": 2}, tmp_path / "a.pth")
    with pytest.raises(InputError, match="Upgrade"):
        read_weights(str(tmp_path / "a.pth"))


def test_a_checkpoint_of_format_1_still_gives_its_detections(tmp_path):
    """Never write these fixtures again: they stand for the files that users have."""
    fixtures = ROOT / "tests/fixtures"
    file = predict(fixtures / "format_1.png", fixtures / "format_1.pth", tmp_path)
    found, expected = (json.loads(f.read_text()) for f in (file, fixtures / "format_1.json"))
    assert found["categories"] == [own | {"threshold": 0.3} for own in expected["categories"]]
    for ours, stored in zip(found["annotations"], expected["annotations"], strict=True):
        assert ours["category_id"] == stored["category_id"]
        assert [*ours["bbox"], ours["score"]] == pytest.approx(
            [*stored["bbox"], stored["score"]], abs=0.005
        )
