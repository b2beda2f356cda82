import json
import shutil

import numpy as np
import pytest
import torch
from detectron2.structures import Instances

from domain_adapt.checkpoint.weights import read_weights
from domain_adapt.config.io import load_config
from domain_adapt.data.catalog import load_labelled, load_unlabelled
from domain_adapt.data.loading import TrainingBatches
from domain_adapt.engine import labeller, self_training
from domain_adapt.engine.averaging import WeightAverage
from domain_adapt.engine.hooks import StateSaver
from domain_adapt.errors import StoppedError
from domain_adapt.inference.detections import DETECTION
from domain_adapt.recipes import budget, results
from helpers import EAGER, TINY_LABELLER, assert_same_weights, write


@pytest.fixture(scope="module")
def auto(adapt, tmp_path_factory):
    """`auto` with a tiny labeller that is always called for, and thresholds that let boxes by."""
    config = write(tmp_path_factory.mktemp("config") / "labeller.yaml", TINY_LABELLER)
    opts = [*EAGER, "ADAPT.LABELLER.CONFIG", config]
    return lambda output, *more, **options: adapt(
        output, *opts, *more, method="auto", steps=10, **options
    )


@pytest.fixture(scope="module")
def whole(auto, pair, tmp_path_factory):
    output = tmp_path_factory.mktemp("auto")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(labeller, "_LEAST_SKILL", 0)
        auto(output, target=pair / "test", test=pair / "test")
    return output


@pytest.fixture(autouse=True)
def _trust_the_labeller(monkeypatch):
    monkeypatch.setattr(labeller, "_LEAST_SKILL", 0)


def stages(run):
    return sorted(file.parent.name for file in run.glob("checkpoints/*/detector.pth"))


def test_a_labeller_takes_the_first_rounds_place(whole):
    assert stages(whole) == ["adapt", "burn-in", "second-round"]
    assert len(np.load(whole / "checkpoints/adapt/labels.npz")["found"]) > 0
    assert "Detectors" in (whole / "report.html").read_text()


def test_a_labeller_changes_the_labels_only_if_it_is_of_use(
    auto, whole, pair, tmp_path, monkeypatch
):
    monkeypatch.setattr(labeller, "_is_useful", lambda *_: False)
    auto(tmp_path, target=pair / "test")
    alone, helped = (np.load(r / "checkpoints/second-round/labels.npz") for r in (tmp_path, whole))
    assert alone["rows"].tolist() == helped["rows"].tolist()
    assert len(alone["found"]) < len(helped["found"])


def test_in_bf16_the_labeller_trains(auto, tmp_path):
    auto(tmp_path, "MODEL.PRECISION", "bf16")
    state = read_weights(str(tmp_path / "labeller/model_final.pth")).state
    assert all(value.isfinite().all() for value in state.values())


def test_no_label_steers_it(auto, whole, pair, tmp_path):
    bare = shutil.copytree(
        pair / "test", tmp_path / "bare", ignore=shutil.ignore_patterns("*.json")
    )
    auto(tmp_path / "run", target=bare)
    assert_same_weights(whole, tmp_path / "run")


@pytest.mark.parametrize(("stage", "step"), [("labeller", 1), ("adapt", 7)])
def test_it_resumes_exactly(auto, whole, pair, stage, step, tmp_path, monkeypatch):
    def before_step(hook):
        hook._stop_asked = (hook.trainer.stage.name, hook.trainer.iter) == (stage, step)

    monkeypatch.setattr(StateSaver, "before_step", before_step)
    with pytest.raises(StoppedError):
        auto(tmp_path, target=pair / "test")
    auto(tmp_path, target=pair / "test", resume=True)
    assert_same_weights(whole, tmp_path)
    assert_same_weights(whole / "labeller", tmp_path / "labeller")


def test_a_steady_detector_labels_the_target_itself(auto, tmp_path, monkeypatch):
    monkeypatch.setattr(labeller, "_is_needed", lambda *_: False)
    monkeypatch.setattr(results, "choose", lambda _: "first-round")
    auto(tmp_path)
    assert stages(tmp_path) == ["adapt", "burn-in", "first-round", "second-round"]
    assert not (tmp_path / "labeller").exists()
    kept, chosen = (
        read_weights(str(tmp_path / f)).state
        for f in ("model_final.pth", "checkpoints/first-round/detector.pth")
    )
    torch.testing.assert_close(kept, chosen, rtol=0, atol=0)


@pytest.mark.parametrize(("helped", "rounds"), [(False, 1), (True, 2)])
def test_a_young_detector_labels_only_with_help(auto, helped, rounds, tmp_path, monkeypatch):
    monkeypatch.setattr(labeller, "_is_needed", lambda *_: helped)
    auto(tmp_path, "ADAPT.LABEL_AFTER", 7)
    assert len(list(tmp_path.glob("checkpoints/*/labels.npz"))) == rounds


def test_a_labeller_that_cannot_be_had_is_done_without(auto, tmp_path):
    missing = TINY_LABELLER.replace("PRETRAINED: false", f"PRETRAINED: true, FOLDER: '{tmp_path}'")
    auto(tmp_path / "run", "ADAPT.LABELLER.CONFIG", write(tmp_path / "labeller.yaml", missing))
    assert "first-round" in stages(tmp_path / "run")
    assert "Going on without the labeller" in (tmp_path / "run/log.txt").read_text()


def test_a_given_detector_is_a_candidate(adapt, finished_run, pair, tmp_path):
    scores = adapt(
        tmp_path,
        method="auto",
        steps=4,
        weights=finished_run / "model_final.pth",
        test=pair / "test",
    )
    candidates = json.loads((tmp_path / "selection.json").read_text())["candidates"]
    assert list(candidates) == ["the given detector", "first-round", "second-round", "adapt"]
    assert candidates["the given detector"]["AP50"] == scores["before"]["AP50"]
    assert (tmp_path / "checkpoints/first-round/labels.npz").exists()


@pytest.mark.parametrize("share", [0.25, 0.5, 0.9])
def test_the_labelled_target_makes_up_its_share(pair, share):
    source, target = load_labelled(pair / "source"), load_unlabelled(pair / "target")
    cfg = load_config("methods/auto.yaml", ["ADAPT.LABELLED_SHARE", share])
    found = np.array([(0, [1, 1, 9, 9], 1, 0.9), (2, [1, 1, 9, 9], 1, 0.9)], DETECTION)
    mixed = self_training.mix(source, target, {"rows": np.array([3, 5, 7]), "found": found}, cfg)
    paths = [mixed.path(index) for index in range(len(mixed))]
    guessed = [path for path in paths if path in (target.path(3), target.path(7))]
    assert len(guessed) / len(paths) == pytest.approx(share, abs=0.01)
    assert set(paths) - set(guessed) == {source.path(index) for index in range(len(source))}
    assert (
        self_training.mix(source, target, {"rows": np.array([3]), "found": found[:0]}, cfg)
        is source
    )


@pytest.mark.parametrize("unaided", [False, True])
def test_only_the_detectors_own_boxes_reach_it_as_guesses(pair, unaided):
    source, target = load_labelled(pair / "source"), load_unlabelled(pair / "target")
    cfg = load_config(
        "methods/auto.yaml", ["INPUT.TRAIN_SIZE", (64, 64), "INPUT.MIN_SIZE_TEST", 64]
    )
    labels = {"rows": np.array([3]), "found": np.array([(0, [9, 9, 40, 40], 1, 0.9)], DETECTION)}
    mixed = self_training.mix(source, target, labels, cfg, unaided)
    shown = Instances.cat(
        [r["instances"] for r in TrainingBatches(cfg, {"source": mixed})[0]["source"]]
    )
    assert set(shown.gt_classes[shown.gt_class_only].tolist()) == ({1} if unaided else set())
    assert not shown.gt_class_only.all()


def test_labelling_is_paid_for_from_the_minutes(adapt, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_seconds_a_step", lambda *_: 1000.0)
    monkeypatch.setattr(budget, "_seconds_for_two_looks", lambda *_: 100.0)
    adapt(tmp_path, method="auto", steps=None, minutes=180)
    # Of 10,800 s, six judgements of 8 images take 4,800, and three rounds of one image 300.
    assert load_config(tmp_path / "config.yaml").SOLVER.MAX_ITER == 5


def test_the_weight_average_is_the_mean_over_the_end_of_a_stage():
    model = torch.nn.Linear(1, 1)
    average = WeightAverage(model, 0.3, range(10, 20))
    for step in range(10, 20):
        model.bias.data.fill_(step**2)
        average.update(step)
    average.apply()
    assert model.bias.item() == pytest.approx((17**2 + 18**2 + 19**2) / 3)
