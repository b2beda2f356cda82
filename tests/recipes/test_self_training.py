import json
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor

import domain_adapt
from domain_adapt.checkpoint.weights import read_weights
from domain_adapt.config.io import flatten, load_config, merge_opts
from domain_adapt.config.methods import apply_method
from domain_adapt.data.catalog import load_labelled
from domain_adapt.data.mixing import mix_domains
from domain_adapt.data.synthetic import generate_pair
from domain_adapt.engine.averaging import WeightAverage
from domain_adapt.engine.hooks import StateSaver
from domain_adapt.engine.trainer import Trainer
from domain_adapt.errors import StoppedError
from domain_adapt.files import read_yaml
from domain_adapt.labelling import OwnDetector
from domain_adapt.modeling import Step
from domain_adapt.recipes.run import Run
from domain_adapt.recipes.stages import choosing, labeller_training, list_stages
from domain_adapt.recipes.stages.labeller_training import TrainLabeller
from helpers import EAGER, ROOT, TINY_LABELLER, assert_same_weights, write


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
        patch.setattr(labeller_training, "LEAST_SKILL", 0)
        auto(output, target=pair / "test", test=pair / "test")
    return output


@pytest.fixture(autouse=True)
def _trust_the_labeller(monkeypatch):
    monkeypatch.setattr(labeller_training, "LEAST_SKILL", 0)


def stages(run):
    return sorted(file.parent.name for file in run.glob("checkpoints/*/detector.pth"))


def test_a_labeller_takes_the_first_rounds_place(whole):
    assert stages(whole) == ["adapt", "burn-in", "second-round"]
    assert len(np.load(whole / "checkpoints/adapt/labels.npz")["found"]) > 0
    assert "Detectors" in (whole / "report.html").read_text()


def test_a_labeller_changes_the_labels_only_if_it_is_of_use(
    auto, whole, pair, tmp_path, monkeypatch
):
    monkeypatch.setattr(TrainLabeller, "_is_useful", lambda *_: False)
    auto(tmp_path, target=pair / "test")
    alone, helped = (np.load(r / "checkpoints/second-round/labels.npz") for r in (tmp_path, whole))
    assert alone["rows"].tolist() == helped["rows"].tolist()
    assert len(alone["found"]) < len(helped["found"])


def test_in_bf16_the_labeller_trains(auto, tmp_path):
    # At 64 pixels P6 is one cell, for which oneDNN's emulated bf16 gives P7 a garbage gradient.
    auto(tmp_path, "MODEL.PRECISION", "bf16", "INPUT.MIN_SIZE_TEST", 128)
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
        hook._stop_asked = (hook.trainer.name, hook.trainer.iter) == (stage, step)

    monkeypatch.setattr(StateSaver, "before_step", before_step)
    with pytest.raises(StoppedError):
        auto(tmp_path, target=pair / "test")
    auto(tmp_path, target=pair / "test", resume=True)
    assert_same_weights(whole, tmp_path)
    assert_same_weights(whole / "labeller", tmp_path / "labeller")


def test_a_consistent_detector_labels_the_target_itself(auto, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainLabeller, "_is_needed", lambda *_: False)
    monkeypatch.setattr(choosing, "choose", lambda *_: "first-round")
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
    monkeypatch.setattr(TrainLabeller, "_is_needed", lambda *_: helped)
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
        *EAGER,
        "ADAPT.LABELLER.CONFIG",
        "",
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
    source, target = load_labelled(pair / "source"), load_labelled(pair / "test").sample(2)
    mixed = mix_domains(source, target, share)
    paths = [mixed.path(index) for index in range(len(mixed))]
    of_target = [path for path in paths if path in (target.path(0), target.path(1))]
    assert len(of_target) / len(paths) == pytest.approx(share, abs=0.01)
    assert set(paths) - set(of_target) == {source.path(index) for index in range(len(source))}


@pytest.fixture
def trainers(monkeypatch):
    """By its stage's name, each trainer that trained."""
    found, train = {}, Trainer.train
    monkeypatch.setattr(
        Trainer, "train", lambda own, *steps: train(found.setdefault(own.name, own), *steps)
    )
    return found


@pytest.mark.parametrize("helped", [False, True])
def test_the_detectors_own_boxes_teach_their_class_alone(
    auto, helped, trainers, tmp_path, monkeypatch
):
    monkeypatch.setattr(TrainLabeller, "_is_needed", lambda *_: helped)
    auto(tmp_path)
    mixed = trainers["adapt"].batches.views["mixed"]
    of_target = np.array(["/target/" in mixed.path(index) for index in mixed.boxes["image"]])
    assert mixed.boxes["class_only"].tolist() == (of_target & (not helped)).tolist()
    assert of_target.any()


def test_no_pseudo_labelled_image_reaches_a_term_as_the_source(auto, pair, tmp_path, monkeypatch):
    seen, init = defaultdict(set), Step.__init__

    def watched(step, detector, records, *others):
        for view, own in records.items():
            seen[view] |= {Path(record["file_name"]).parent.name for record in own}
        init(step, detector, records, *others)

    monkeypatch.setattr(Step, "__init__", watched)
    auto(tmp_path, "ADAPT.TERMS", ["ImageAdversarial"], "ADAPT.LABELLER.CONFIG", "")
    assert seen == {"source": {"source"}, "target": {"target"}, "mixed": {"source", "target"}}


def test_with_ssd_the_labeller_runs_at_the_detectors_size(pair, tmp_path):
    opts = ["MODEL.TIMM.PRETRAINED", False, "DATASETS.PAIR", pair, "OUTPUT_DIR", tmp_path]
    cfg = load_config("Base-SSD300.yaml")
    apply_method(cfg, "auto")
    merge_opts(cfg, opts)
    run = Run(cfg)
    run.folder.save_plan(run.cfg, 0, {})
    stage = next(each for each in list_stages(run.cfg, 100) if isinstance(each, TrainLabeller))
    assert stage._config(run.new_state(run.cfg)).INPUT.MIN_SIZE_TEST == 300


def test_the_labellers_own_config_builds_it(whole, pair):
    cfg = get_cfg()
    domain_adapt.add_domain_adapt_config(cfg)
    cfg.merge_from_file(str(whole / "labeller/detector.yaml"))
    state = read_weights(str(whole / "labeller/model_final.pth")).state
    torch.testing.assert_close(DefaultPredictor(cfg).model.state_dict(), state)


def held_out_scores(monkeypatch, *by_round):
    scores = iter(by_round)
    monkeypatch.setattr(OwnDetector, "examine", lambda *_: np.array(next(scores), float))


def test_a_weak_detector_makes_no_pseudo_label(adapt, trainers, tmp_path):
    adapt(tmp_path, *EAGER, "ADAPT.GUARD.MIN_AP50", 50, method="auto", steps=10)
    assert not list(tmp_path.rglob("labels.npz"))
    assert not (tmp_path / "labeller").exists()
    for trainer in trainers.values():
        assert (trainer.model.views, trainer.cfg.ADAPT.TARGET_COLORS) == (["source"], 0)
    selection = json.loads((tmp_path / "selection.json").read_text())
    assert [*selection["candidates"]] == [selection["chosen"]] == ["adapt"]


def test_held_out_images_train_nothing_until_the_last_examination(auto, trainers, tmp_path):
    auto(tmp_path)

    def source_images(name):
        (images,) = trainers[name].batches.views.values()
        return {images.path(i) for i in range(len(images)) if "/source/" in images.path(i)}

    assert source_images("burn-in") == source_images("labeller") == source_images("second-round")
    assert (len(source_images("burn-in")), len(source_images("adapt"))) == (11, 12)


def test_rounds_label_once_the_detector_is_good_and_only_its_good_classes(
    auto, trainers, tmp_path, monkeypatch
):
    held_out_scores(monkeypatch, [49, 0, 10], [50, 80, 49], [90, 90, 90])
    opts = ["ADAPT.GUARD.MIN_AP50", 50, "TEST.DETECTIONS_PER_IMAGE", 100]
    auto(tmp_path, *opts, "ADAPT.LABELLER.CONFIG", "")
    assert trainers["first-round"].model.views == ["source"]
    second, third = (trainers[name].batches.views["mixed"] for name in ("second-round", "adapt"))
    of_target = np.array(["/target/" in second.path(index) for index in range(len(second))])
    assert second.labelled_for.tolist() == [[True, True, not each] for each in of_target]
    assert set(second.objects["label"][of_target[second.objects["image"]]]) <= {0, 1}
    assert third.labelled_for is None
    candidates = json.loads((tmp_path / "selection.json").read_text())["candidates"]
    assert [*candidates] == ["first-round", "second-round", "adapt"]


def test_a_run_of_the_release_resumes_as_it_was_planned(auto, tmp_path, monkeypatch):
    """Never write the fixture again: it stands for the configs that users have."""
    keys = flatten(read_yaml(ROOT / "tests/fixtures/format_1_auto.yaml"))
    as_then = "ADAPT.GUARD.HELD_OUT", 0, "INPUT.CLOSE_MOSAIC", 0
    auto(tmp_path / "whole", *as_then)
    stop = lambda hook: setattr(hook, "_stop_asked", hook.trainer.iter == 8)  # noqa: E731
    monkeypatch.setattr(StateSaver, "before_step", stop)
    with pytest.raises(StoppedError):
        auto(tmp_path / "old", *as_then)
    plan = json.loads((tmp_path / "old/plan.json").read_text())
    plan["config"] = {key: value for key, value in plan["config"].items() if key in keys}
    write(tmp_path / "old/plan.json", plan)
    auto(tmp_path / "old", resume=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "old")


@pytest.mark.slow
def test_auto_beats_source_only_on_the_generated_pair(tmp_path):
    pair = generate_pair(tmp_path / "pair")
    sets = {name: pair / name for name in ("source", "target", "test")}
    plain, adapted = (
        domain_adapt.adapt(**sets, output=tmp_path / method, method=method, steps=500)["after"]
        for method in ("source-only", "auto")
    )
    assert adapted["AP50"] > plain["AP50"] + 10


def test_the_weight_average_is_the_mean_over_the_end_of_a_stage():
    model = torch.nn.Linear(1, 1)
    average = WeightAverage(model, 0.3, range(10, 20))
    for step in range(10, 20):
        model.bias.data.fill_(step**2)
        average.update(step)
    average.apply()
    assert model.bias.item() == pytest.approx((17**2 + 18**2 + 19**2) / 3)
