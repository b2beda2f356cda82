import json

import numpy as np
import pytest
from PIL import Image

from domain_adapt import InputError
from domain_adapt.config.io import load_config
from domain_adapt.data.catalog import load_labelled, load_unlabelled
from domain_adapt.data.synthetic import generate_pair
from domain_adapt.engine.hooks import StateSaver
from domain_adapt.errors import StoppedError
from domain_adapt.inference.detections import DETECTION, take_images
from domain_adapt.labelling.choice_of_images import most_detailed
from domain_adapt.labelling.class_matching import learn_match
from domain_adapt.labelling.fusion import Fusion
from domain_adapt.labelling.pretrained import PretrainedDetector
from domain_adapt.labelling.trust import assign_classes
from domain_adapt.recipes import evidence
from domain_adapt.recipes.examiner import Examiner
from domain_adapt.recipes.run_data import RunData
from domain_adapt.recipes.stages import labelling
from helpers import assert_same_weights, write
from hub_models import save_model

OWN_NAMES = ["coin", "plate", "box", "shadow", "triangle"]


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    folder = tmp_path_factory.mktemp("known")
    return load_labelled(generate_pair(folder, source=32, target=1, test=1, size=64) / "source")


def another_vocabulary(images, rng):
    """Discs are coins or plates. Squares are boxes, drawn a fifth too wide. Shadows are everywhere,
    and what it calls a triangle is nowhere near one."""
    rows = []
    for box in images.objects:
        image, xyxy, doubt = box["image"], box["xyxy"], rng.uniform(0.1, 0.8)
        if box["label"] == 0:
            rows += [(image, xyxy, 0, 0.9 - doubt), (image, xyxy, 1, doubt)]
        elif box["label"] == 1:
            rows.append((image, xyxy + np.array([0, 0, 0.25 * (xyxy[2] - xyxy[0]), 0]), 2, 0.8))
        rows += [(image, xyxy + 200, label, 0.95) for label in (3, 3, 3, 4)]
        rows.append((image, xyxy, 3, 0.3 * (box["label"] < 2)))
    return np.array([row for row in rows if row[3]], DETECTION)


@pytest.mark.parametrize("seed", range(3))
def test_classes_and_box_habits_are_learnt_whatever_the_names(known, seed):
    found = another_vocabulary(known, np.random.default_rng(seed))
    match = learn_match(found, OWN_NAMES, known)
    assert [np.flatnonzero(row).tolist() for row in match.members] == [[0, 1], [2], []]
    assert match.offsets[:2] == pytest.approx(np.array([[0, 0, 0, 0], [0, 0, -0.2, 0]]))
    matched, truth = match(found), known.objects[known.objects["label"] < 2]
    assert np.sort(matched["xyxy"], axis=0) == pytest.approx(np.sort(truth["xyxy"], axis=0))
    assert matched["score"][matched["label"] == 0] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("own", "others", "pretrained", "trust"),
    [
        (49, [], [], (False, [])),
        (50, [], [], (True, [])),
        (90, [61], [True], (False, [1])),  # it takes the detector's place
        (90, [59], [True], (True, [0])),
        (10, [19], [True], (False, [0])),  # it does not know the class
        (90, [60], [False], (True, [1])),
        (60, [45], [False], (True, [0])),
        (30, [45], [False], (False, [1])),  # not good, but better than its student
        (10, [80, 40, 39], [True] * 3, (False, [1, 0.25, 0])),
        (95, [np.nan, 70], [True] * 2, (False, [1, (70 / 95) ** 2])),
    ],
)
def test_who_labels_a_class(own, others, pretrained, trust):
    columns = np.array([own]), np.array(others).reshape(-1, 1), np.array(pretrained, bool)
    found = assign_classes(*columns, least=50)
    assert (found.own[0], found.others[:, 0].tolist()) == (trust[0], pytest.approx(trust[1]))


def test_fusion_goes_class_by_class():
    both = np.array([(0, [0, 0, 9, 9], label, 0.8) for label in range(3)], DETECTION)
    fusion = Fusion()
    fusion.add(both, np.array([1, 1, 0]))
    fusion.add(both[:0], np.array([0, 3, 0]))
    assert fusion.result()[["label", "score"]].tolist() == [(0, 0.8), (1, 0.2)]


@pytest.mark.parametrize("seed", range(3))
def test_detections_follow_their_images(known, seed):
    rows = np.random.default_rng(seed).permutation(32)[:9]
    table = np.array([(b["image"], b["xyxy"], b["label"], 1) for b in known.boxes], DETECTION)
    taken, expected = take_images(table, rows), known.take(rows).boxes
    assert (taken["image"] == expected["image"]).all()
    assert (taken["xyxy"] == expected["xyxy"]).all()


def test_a_sample_of_every_class_starts_with_the_rare_one(known):
    rare = known.relabelled([*known.class_names, "rare"], range(3))
    rare.boxes["label"][-1] = 3
    assert rare.sample_every_class(4).class_counts()["rare"] == 1


@pytest.fixture
def perfect(pair, tmp_path):
    """Predictions for the test images: their true discs and squares."""
    content = json.loads((pair / "test/annotations.json").read_text())
    kept = [e | {"score": 0.9} for e in content["annotations"] if e["category_id"] != 3]
    return write(tmp_path / "perfect.json", content | {"annotations": kept})


def test_a_file_of_predictions_labels_the_whole_target(adapt, perfect, pair, tmp_path, caplog):
    caplog.set_level("INFO", "domain_adapt")
    adapt(tmp_path / "run", method="auto", steps=10, target=pair / "test", labeller=perfect)
    truth = load_labelled(pair / "test").objects
    for stage in "first-round", "adapt":
        saved = np.load(tmp_path / f"run/checkpoints/{stage}/labels.npz")
        assert saved["rows"].tolist() == [*range(6)]
        expected = truth["xyxy"][truth["label"] < 2]
        assert np.sort(saved["found"]["xyxy"], axis=0) == pytest.approx(np.sort(expected, axis=0))
    assert "there are none of triangle" in caplog.text


@pytest.fixture
def hub_labeller(pair, tmp_path, monkeypatch):
    """A hub model that sees the truth, in a vocabulary of its own. Returns its folder and calls."""
    save_model("detr", tmp_path / "model")
    sets, calls = [load_labelled(pair / name) for name in ("source", "test")], []
    truth = {each.path(i): each.boxes_of(i) for each in sets for i in range(len(each))}

    def detect(_, images):
        calls.append(len(images))
        boxes = ((i, box) for i in range(len(images)) for box in truth[images.path(i)])
        return np.array([(i, b["xyxy"], (1, 2, 0)[b["label"]], 0.9) for i, b in boxes], DETECTION)

    monkeypatch.setattr(PretrainedDetector, "_detect", detect)
    return tmp_path / "model", calls


def test_a_pretrained_detector_labels_once_also_across_a_stop(
    adapt, hub_labeller, pair, tmp_path, monkeypatch, caplog
):
    caplog.set_level("INFO", "domain_adapt")
    model, calls = hub_labeller
    options = {"method": "auto", "steps": 20, "target": pair / "test", "labeller": [model]}
    adapt(tmp_path / "whole", **options)
    assert calls == [8, 4, 4]  # the source in two parts, and the target
    assert "disc is: blob." in caplog.text
    assert "triangle is: disc." in caplog.text

    monkeypatch.setattr(
        StateSaver, "before_step", lambda hook: setattr(hook, "_stop_asked", hook.trainer.iter == 9)
    )
    with pytest.raises(StoppedError):
        adapt(tmp_path / "parts", **options)
    adapt(tmp_path / "parts", resume=True, **options)
    assert calls == [8, 4, 4] * 2
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")


def test_a_detector_that_knows_no_class_is_left_after_a_few_images(adapt, tmp_path, monkeypatch):
    save_model("detr", tmp_path / "model")
    calls, detect = [], PretrainedDetector._detect
    monkeypatch.setattr(
        PretrainedDetector,
        "_detect",
        lambda own, images: calls.append(len(images)) or detect(own, images),
    )
    adapt(tmp_path / "with", method="auto", labeller=tmp_path / "model")
    adapt(tmp_path / "without", method="auto", labeller="none")
    assert calls == [8]
    assert_same_weights(tmp_path / "with", tmp_path / "without")
    assert load_config(tmp_path / "without/config.yaml").ADAPT.LABELLER.CONFIG == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labeller": "a.json", "method": "i3net"}, "needs a method that labels"),
        ({"labeller": ["none", "a.json"]}, "cannot go with"),
        ({"labeller": "missing.json"}, "missing.json: No such file"),
        ({"labeller": "missing.pth"}, "missing.pth: no such file"),
        ({"labeller": "Mine"}, "--plugin"),
    ],
)
def test_a_bad_labeller_is_refused_before_training(adapt, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        adapt(tmp_path / "run", **{"method": "auto"} | options)
    assert not (tmp_path / "run").exists()


def test_the_images_with_the_most_in_them_are_labelled(tmp_path):
    for index, stripes in enumerate([1, 8, 2, 30, 5]):
        pixels = np.tile(np.arange(200) * stripes // 200 % 2 * 255, (100, 1)).astype(np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    assert most_detailed(load_unlabelled(tmp_path), np.array([0, 1, 2, 4]), 2).tolist() == [1, 4]


def test_agreement_is_measured_on_images_that_training_never_saw(
    adapt, perfect, pair, tmp_path, monkeypatch
):
    monkeypatch.setattr(labelling, "_FEWEST_HELD_OUT", 1)
    detected, detect = [], evidence.detection_table
    monkeypatch.setattr(evidence, "detection_table", lambda *a: detected.append(a[2]) or detect(*a))
    adapt(tmp_path / "run", method="auto", steps=10, target=pair / "test", labeller=perfect)
    assert np.load(tmp_path / "run/checkpoints/adapt/labels.npz")["rows"].tolist() == [
        1,
        2,
        3,
        4,
        5,
    ]
    assert [own.name(0) for own in detected if len(own) == 1] == ["0000.jpg"] * 2


def test_a_weak_detectors_labels_do_not_fail_a_pretrained_one(hub_labeller, known, monkeypatch):
    monkeypatch.setattr(PretrainedDetector, "examine", lambda *_: np.array([53.0, 21.0, 5.0]))
    cfg = load_config("methods/auto.yaml", ["MODEL.DEVICE", "cpu"])
    for is_model_labelled, expected in (False, [53, 21, 5]), (True, [100, 100, 5]):
        data = RunData({"source": known}, {}, source_is_model_labelled=is_model_labelled)
        assert Examiner(cfg, data).ap50(str(hub_labeller[0])).tolist() == expected
