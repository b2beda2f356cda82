import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import domain_adapt
from domain_adapt.config.io import load_config
from domain_adapt.data.catalog import load_labelled
from domain_adapt.data.synthetic import generate_pair
from domain_adapt.inference.dunit import _add
from domain_adapt.modeling.translation.dunit import training
from domain_adapt.recipes import budget
from domain_adapt.recipes.stages import translating
from helpers import TRAIN_NET, named_boxes, save_image


@pytest.fixture(scope="module")
def run(adapt, tmp_path_factory):
    output = tmp_path_factory.mktemp("dunit")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_GRID_PERIOD", 1)
        adapt(output, method="dunit", steps=4)
    return output


def pixels(file):
    return np.asarray(Image.open(file))


def test_adapting_through_translation(run, pair):
    assert named_boxes(load_labelled(run / "translated")) == named_boxes(
        load_labelled(pair / "source")
    )
    assert "translator" not in torch.load(run / "model_final.pth")
    assert "<h2>Translations" in (run / "report.html").read_text()
    assert EventAccumulator(str(run / "tensorboard")).Reload().Tags()["images"]


def test_a_set_to_train_on_bears_no_mark_of_its_boxes(run, pair, tmp_path, monkeypatch):
    monkeypatch.setattr(translating, "_INSTANCE_SCORE", 0)
    translator = translating.ImageTranslator.load(run / "translator.pth")
    translator.detector.model.test_score_thresh = 0
    labelled = load_labelled(pair / "test")

    def drawn(images, name):
        return pixels(translating.translate_set(translator, images, tmp_path / name)[0][0])

    boxless = replace(labelled, boxes=labelled.boxes[:0])
    assert np.array_equal(drawn(labelled, "a"), drawn(boxless, "b"))
    assert not np.array_equal(drawn(labelled, "a"), drawn(replace(boxless, class_names=()), "c"))


def test_translating_is_paid_for_from_the_minutes(adapt, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_seconds_a_step", lambda *_: 1000.0)
    timed = budget._seconds_to_redraw
    monkeypatch.setattr(budget, "_seconds_to_redraw", lambda *parts: 500 + timed(*parts))
    adapt(tmp_path, method="dunit", steps=None, minutes=180)
    assert load_config(tmp_path / "config.yaml").SOLVER.MAX_ITER == 4  # 12 images take 6,000 s


def test_a_short_run_translates_part_of_a_large_source(adapt, tmp_path):
    pair = generate_pair(tmp_path / "pair", source=100, target=1, test=1, size=64)
    adapt(tmp_path / "run", source=pair / "source", method="dunit", steps=4)
    assert len(load_labelled(tmp_path / "run" / "translated")) == 32


@pytest.mark.parametrize("method", ["dunit", "teacher", "dann"])
def test_faster_rcnn_adapts(adapt, method, pair, tmp_path):
    options = {"config_file": "Base-FasterRCNN-R18.yaml", "test": pair / "test"}
    assert adapt(tmp_path, method=method, steps=3, **options)["after"]["AP"] >= 0
    assert (
        "roi_heads.box_predictor.cls_score.bias"
        in torch.load(tmp_path / "model_final.pth")["model"]
    )


def test_i3net_refuses_faster_rcnn(adapt, tmp_path):
    with pytest.raises(domain_adapt.InputError, match="one-stage"):
        adapt(tmp_path, config_file="Base-FasterRCNN-R18.yaml")


@pytest.mark.parametrize("to", ["target", "source"])
def test_sizes_and_names_are_kept(run, to, tmp_path):
    sizes = {"a.png": (301, 77), "a.JPG": (1, 1), "день/b.c.bmp": (9, 4000)}
    for name, size in sizes.items():
        save_image(tmp_path / "in" / name, size)
    gallery = domain_adapt.translate(
        tmp_path / "in", run / "translator.pth", tmp_path / "out", to=to
    )
    assert {name: Image.open(tmp_path / "out/images" / name).size for name in sizes} == sizes
    assert "день/b.c.bmp" in gallery.read_text()
    with pytest.raises(domain_adapt.InputError, match="not empty"):
        domain_adapt.translate(tmp_path / "in", run / "translator.pth", tmp_path / "out")


def test_samples_differ_and_each_carries_the_boxes(run, pair, tmp_path):
    domain_adapt.translate(pair / "test", run / "translator.pth", tmp_path, samples=2)
    original, translated = load_labelled(pair / "test"), load_labelled(tmp_path)
    assert [translated.name(i) for i in (2, 3)] == ["images/1/0001.jpg", "images/2/0001.jpg"]
    assert (
        translated[2]["annotations"] == translated[3]["annotations"] == original[1]["annotations"]
    )
    assert not np.array_equal(pixels(translated.path(2)), pixels(translated.path(3)))


def test_a_style_image_decides_the_result(run, pair, tmp_path):
    def translated(name, style, seed):
        inputs = pair / "source/0000.jpg", run / "translator.pth", tmp_path / name
        domain_adapt.translate(*inputs, style=pair / style, opts=["SEED", seed])
        return pixels(tmp_path / name / "images/0000.jpg")

    first = translated("a", "target/0000.jpg", 0)
    assert np.array_equal(first, translated("b", "target/0000.jpg", 1))
    assert not np.array_equal(first, translated("c", "source/0001.jpg", 0))


def test_the_change_is_added_to_the_full_image():
    image = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    change = torch.tensor([40.0, -70, 0])
    result = _add(Image.fromarray(image), change[:, None, None].expand(-1, 5, 4))
    assert np.array_equal(result, (image + change.numpy()).clip(0, 255))


def test_a_detector_is_not_a_translator(run, pair, tmp_path):
    with pytest.raises(domain_adapt.InputError, match="holds no translator"):
        domain_adapt.translate(pair / "test", run / "model_final.pth", tmp_path)


@pytest.mark.slow
def test_eval_only_scores_a_translator(run):
    counts = [
        word for key in ("INPUTS", "STYLES", "PAIRS") for word in (f"TEST.TRANSLATION.{key}", "3")
    ]
    weights = ["MODEL.WEIGHTS", run / "translator.pth"]
    subprocess.run(
        [*TRAIN_NET, "--config-file", run / "config.yaml", "--eval-only", *weights, *counts],
        check=True,
    )
    (results,) = json.loads((run / "inference/scores.json").read_text()).values()
    scores = results["translation"]
    assert 1 < scores["CIS"] <= scores["IS"]
    assert min(scores["LPIPS"], scores["KID untranslated"]) > 0
