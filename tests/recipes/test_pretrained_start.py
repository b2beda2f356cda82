"""Runs that start from a `transformers` detector, given or chosen."""

import subprocess
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor

import domain_adapt
from domain_adapt.checkpoint import hub
from domain_adapt.checkpoint.building import read_model
from domain_adapt.checkpoint.loading import detector_config, load_trained
from domain_adapt.config.io import load_config
from domain_adapt.data.images import read_image
from domain_adapt.data.loading import inference_record
from domain_adapt.data.synthetic import generate_pair
from domain_adapt.engine.hooks import StateSaver
from domain_adapt.errors import StoppedError
from domain_adapt.labelling.pretrained import PretrainedDetector
from domain_adapt.recipes import resolving, start, timing
from domain_adapt.recipes.fitting_pretrained import _one_owner_each
from domain_adapt.recipes.stages import choosing
from domain_adapt.workflows import adapt as workflow
from helpers import TINY, TRAIN_NET, assert_same_weights, record
from hub_models import save_model


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    pair = generate_pair(tmp_path_factory.mktemp("pair"), source=60, target=6, test=6, size=64)
    return {name: pair / name for name in ("source", "target")}


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    save_model("detr", folder := tmp_path_factory.mktemp("detr"))
    return folder


@pytest.fixture
def scoring(monkeypatch):
    """Makes a pretrained detector score this on the source. Returns its examinations."""

    def score(*ap50):
        examined = []
        monkeypatch.setattr(
            PretrainedDetector, "examine", lambda own, _: examined.append(own) or np.array(ap50)
        )
        return examined

    return score


def network(model):
    return {k: v for k, v in read_model(str(model)).state.items() if v.is_floating_point()}


@pytest.mark.parametrize("family", ["detr", "rt_detr", "d_fine"])
def test_each_closed_family_learns_an_image(family, tmp_path):
    save_model(family, tmp_path)
    detector = load_trained(detector_config(tmp_path)).detector.train()
    batch = [record([[10, 20, 50, 60]], [2], size=(96, 96))]
    optimizer, history = torch.optim.Adam(detector.parameters(), 1e-3), []
    for _ in range(30):
        optimizer.zero_grad()
        history.append(sum(detector.losses(detector(batch), batch).values()))
        history[-1].backward()
        optimizer.step()
    assert min(history[-5:]) < 0.9 * history[0]
    assert detector.eval().detect(batch)[0].pred_classes[0] == 2


@pytest.mark.parametrize("family", ["detr", "rt_detr"])
def test_a_tuned_one_is_an_ordinary_result(family, sets, tmp_path):
    save_model(family, model := tmp_path / "model")
    run = tmp_path / "run"
    domain_adapt.adapt(**sets, output=run, weights=model, method="source-only", steps=2)
    trained = load_trained(detector_config(run / "model_final.pth"))
    assert trained.class_names == ("disc", "square", "triangle")
    assert trained.cfg.MODEL.TRANSFORMERS.COLUMNS[0][0] == 1
    cfg, image = get_cfg(), read_image(sets["source"] / "0000.jpg").resize((96, 96))
    domain_adapt.add_domain_adapt_config(cfg)
    cfg.merge_from_file(str(run / "detector.yaml"))
    theirs = DefaultPredictor(cfg)(np.array(image)[..., ::-1])["instances"]
    (ours,) = trained.detector.detect([inference_record(trained.cfg, image)])
    assert theirs.scores[:3].numpy() == pytest.approx(ours.scores[:3].numpy(), abs=1e-3)


def test_a_new_class_gets_a_new_logit_and_the_others_keep_theirs(detr, sets, scoring, tmp_path):
    scoring(80, 80, 0)
    domain_adapt.adapt(**sets, output=tmp_path, weights=detr, steps=2)
    result, key = (
        read_model(str(tmp_path / "model_final.pth")),
        "network.class_labels_classifier.weight",
    )
    assert result.settings["MODEL.TRANSFORMERS.COLUMNS"] == [[1], [3], [4]]
    assert "grey" not in result.settings["MODEL.TRANSFORMERS.TEST_AUGMENTATIONS"]
    torch.testing.assert_close(result.state[key][[0, 1, 2, 3, 5]], network(detr)[key])


def test_a_logit_belongs_to_one_class():
    members = np.array([[1, 1, 1], [1, 1, 0]], bool)
    owned = _one_owner_each(members, np.array([70, 30]), ["auto", "truck"], ["car", "truck", "bus"])
    assert owned.tolist() == [[True, False, True], [False, True, False]]


@pytest.mark.parametrize(("gain", "kept"), [((5, 3), False), ((5, 2), True), ((0, 0), False)])
def test_training_replaces_the_start_only_on_a_clear_gain(
    gain, kept, detr, sets, tmp_path, monkeypatch
):
    monkeypatch.setattr(choosing, "gain_with_error", lambda *_: gain)
    monkeypatch.setattr(choosing, "choose", lambda candidates, _: [*candidates][-1])
    domain_adapt.adapt(**sets, output=tmp_path, weights=detr, steps=2)
    result, key = network(tmp_path / "model_final.pth"), "network.bbox_predictor.layers.0.weight"
    assert torch.equal(result[key], network(detr)[key]) != kept
    assert ("training showed no gain" in (tmp_path / "report.html").read_text()) != kept


@pytest.fixture
def train_as_on_a_gpu(detr, sets, tmp_path, monkeypatch):
    monkeypatch.setattr(
        resolving, "_settle_labellers", lambda cfg, *_: setattr(cfg.ADAPT, "PRETRAINED", str(detr))
    )
    opts = ["SOLVER.TRUNK_LR_FACTOR", 1, "ADAPT.TEACHER.THRESHOLD_FLOOR", 0]
    return lambda: domain_adapt.adapt(**sets, output=tmp_path, weights=detr, steps=8, opts=opts)


@pytest.mark.parametrize(
    ("on_source", "on_target", "fewest", "kept"),
    [
        ((-1, 1), (8, 3), 1, True),
        ((-1, 1), (5, 3), 1, False),
        ((-3, 1), (8, 3), 1, False),
        ((-1, 1), (8, 3), 30, False),
    ],
)
def test_after_pseudo_labels_a_clear_gain_on_the_target_counts(
    on_source, on_target, fewest, kept, train_as_on_a_gpu, detr, scoring, tmp_path, monkeypatch
):
    scoring(80, 80, 80)
    gains = iter([on_source, on_target])
    monkeypatch.setattr(choosing, "gain_with_error", lambda *_: next(gains))
    monkeypatch.setattr(choosing, "choose", lambda candidates, _: [*candidates][-1])
    monkeypatch.setattr(choosing, "_FEWEST_TARGET", fewest)
    train_as_on_a_gpu()
    result, key = network(tmp_path / "model_final.pth"), "network.bbox_predictor.layers.0.weight"
    assert torch.equal(result[key], network(detr)[key]) != kept


def test_as_on_a_gpu_it_labels_the_target_for_itself(train_as_on_a_gpu, detr, scoring, tmp_path):
    examined = scoring(80, 80, 80)
    train_as_on_a_gpu()
    assert len(np.load(tmp_path / "checkpoints/adapt/labels.npz")["found"]) > 0
    assert len(examined) == 1
    before, after = network(detr), network(tmp_path / "checkpoints/adapt/detector.pth")
    assert any(not torch.equal(before[key], after[key]) for key in before if ".backbone." in key)


@pytest.fixture
def auto(detr, sets, monkeypatch):
    """`adapt` with no detector named, where the small one is tiny."""
    monkeypatch.setattr(
        workflow, "_detector", lambda *_: load_config("Base-RetinaNet-R18.yaml", TINY[:12])
    )
    return partial(domain_adapt.adapt, **sets, steps=4, opts=["ADAPT.PRETRAINED", detr])


@pytest.mark.parametrize(
    ("ap50", "after_trial", "detector", "labels"),
    [
        ((60, 55, 50), None, "TransformersDetector", False),
        ((0, 0, 55), None, "RetinaNet", True),
        ((0, 0, 45), None, "RetinaNet", False),
        ((60, 30, 30), 39, "TransformersDetector", False),
        ((60, 30, 30), 41, "RetinaNet", True),
        ((60, 30, 30), 61, "RetinaNet", False),
    ],
)
def test_auto_starts_from_the_better(
    ap50, after_trial, detector, labels, auto, scoring, tmp_path, monkeypatch
):
    examined = scoring(*ap50)
    monkeypatch.setattr(start, "_trial", lambda *_: np.full(3, 1 * after_trial))
    auto(output=tmp_path)
    assert detector == load_config(tmp_path / "config.yaml").MODEL.DETECTOR
    assert len(examined) == 1
    assert any(tmp_path.glob("checkpoints/*/labellers.npz")) == labels


@pytest.mark.slow
def test_a_chosen_start_resumes_exactly_and_its_config_repeats_it(
    auto, scoring, tmp_path, monkeypatch
):
    examined = scoring(60, 30, 30)  # so that there is a trial
    auto(output=tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr(
            StateSaver, "before_step", lambda h: setattr(h, "_stop_asked", h.trainer.iter == 2)
        )
        with pytest.raises(StoppedError):
            auto(output=tmp_path / "parts")
    auto(output=tmp_path / "parts", resume=True)
    assert len(examined) == 2
    again = ["--config-file", tmp_path / "whole/config.yaml", "OUTPUT_DIR", tmp_path / "again"]
    subprocess.run([*TRAIN_NET, *again, "MODEL.PRECISION", "fp32"], check=True)
    trained = [
        network(tmp_path / n / "checkpoints/adapt/detector.pth")
        for n in ("whole", "parts", "again")
    ]
    torch.testing.assert_close(trained[0], trained[1], rtol=0, atol=0)
    torch.testing.assert_close(trained[0], trained[2], rtol=0, atol=1e-4)


def test_with_no_network_it_says_so_once_and_goes_on(auto, tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr(hub.hub, "get_hf_file_metadata", refuse)
    auto(output=tmp_path / "offline", opts=["ADAPT.PRETRAINED", "nobody/nothing"])
    assert caplog.text.count("Going on without a pretrained detector") == 1
    auto(output=tmp_path / "without", opts=["ADAPT.PRETRAINED", ""])
    assert_same_weights(tmp_path / "offline", tmp_path / "without")


def test_test_time_augmentation_is_exported(detr, sets, tmp_path):
    opts = ["MODEL.TRANSFORMERS.TEST_AUGMENTATIONS", "[grey, tiles]"]
    file = domain_adapt.export(detr, tmp_path / "a.onnx", opts=opts)
    cfg, image = detector_config(detr), read_image(sets["source"] / "0000.jpg").resize((96, 150))
    cfg.MODEL.TRANSFORMERS.TEST_AUGMENTATIONS = ["grey", "tiles"]
    (found,) = load_trained(cfg).detector.detect([inference_record(cfg, image)])
    boxes, scores, _ = onnxruntime.InferenceSession(file).run(None, {"image": np.array(image)})
    assert scores[:3] == pytest.approx(found.scores[:3].numpy(), abs=2e-3)
    assert boxes[0] == pytest.approx(found.pred_boxes.tensor[0].numpy(), abs=0.5)


def test_a_budget_too_short_to_tune_in_returns_the_start_unjudged(
    detr, sets, scoring, tmp_path, monkeypatch
):
    scoring(80, 80, 80)
    monkeypatch.setattr(timing, "seconds_a_step", lambda *_: 1000.0)
    monkeypatch.setattr(choosing, "_shows_a_gain", lambda *_: pytest.fail("it was judged"))
    results = domain_adapt.adapt(**sets, output=tmp_path, weights=detr, minutes=150)
    assert load_config(tmp_path / "config.yaml").SOLVER.MAX_ITER == 1
    assert results["verdict"]["estimate"] == "same"
