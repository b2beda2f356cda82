import json
import subprocess
from importlib import import_module

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import domain_adapt
from domain_adapt.config.io import load_config, merge_opts
from domain_adapt.data.catalog import load_labelled
from domain_adapt.data.synthetic import generate_pair
from domain_adapt.inference import trained_translator
from domain_adapt.inference.trained_translator import _add, _change_alike
from domain_adapt.methods import CONFIGS
from domain_adapt.modeling.translation import training
from domain_adapt.recipes.run_folder import RunFolder
from domain_adapt.recipes.stages.training import TrainDetector
from domain_adapt.workflows.adapt import train
from helpers import EAGER, TINY, TRAIN_NET, named_boxes, save_image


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
    monkeypatch.setattr(trained_translator, "_INSTANCE_SCORE", 0)

    def drawn(data, name, most_instances):
        opts = ["MODEL.RETINANET.SCORE_THRESH_TEST", 0, "MODEL.DUNIT.MAX_INSTANCES", most_instances]
        domain_adapt.translate(data, run / "translator.pth", tmp_path / name, opts=opts)
        return pixels(tmp_path / name / "images/0000.jpg")

    assert np.array_equal(drawn(pair / "test", "a", 4), drawn(pair / "test", "b", 1))
    one_image = pair / "test/0000.jpg"
    assert not np.array_equal(drawn(pair / "test", "c", 4), drawn(one_image, "d", 4))


def test_a_short_run_translates_part_of_a_large_source(adapt, tmp_path):
    pair = generate_pair(tmp_path / "pair", source=100, target=1, test=1, size=64)
    adapt(tmp_path / "run", source=pair / "source", method="dunit", steps=4)
    assert len(load_labelled(tmp_path / "run" / "translated")) == 32


@pytest.mark.parametrize(
    ("method", "loss"),
    [("dunit", "loss_detection"), ("teacher", "loss_cls_teacher"), ("dann", "loss_image_adv")],
)
def test_each_method_changes_what_faster_rcnn_learns(adapt, method, loss, tmp_path):
    options = {"config_file": "Base-FasterRCNN-R18.yaml", "steps": 3}
    biases = []
    for name in method, "source-only":
        adapt(tmp_path / name, *EAGER, method=name, **options)
        state = torch.load(tmp_path / name / "model_final.pth")["model"]
        biases.append(state["backbone.fpn_lateral3.bias"])
    assert any(row.get(loss, 0) > 0 for row in RunFolder(tmp_path / method).read_metrics())
    assert not torch.allclose(*biases)


@pytest.mark.parametrize("suffix", [".heic", ".avif", ".gif", ".jp2", ".jfif", ".tga", ".tif"])
def test_every_kind_of_image_is_written_back_in_its_kind(run, suffix, tmp_path):
    pillow_heif.register_heif_opener()
    import_module("pillow_avif")
    image = save_image(tmp_path / f"a{suffix}", (64, 48))
    domain_adapt.translate(image, run / "translator.pth", tmp_path / "out")
    written = Image.open(tmp_path / "out/images" / image.name)
    assert (written.format, written.size) == (Image.open(image).format, (64, 48))


@pytest.mark.parametrize("method", ["cyclegan", "unit", "munit", "init", "darl"])
def test_every_translator_is_saved_and_translates(adapt, pair, method, tmp_path):
    adapt(tmp_path / "run", method=method, steps=4)
    weights = tmp_path / "run/translator.pth"
    domain_adapt.translate(pair / "test", weights, tmp_path / "random", samples=2)
    first, second = (pixels(tmp_path / f"random/images/{sample}/0000.jpg") for sample in (1, 2))
    assert np.array_equal(first, second) == (method not in ("munit", "init"))
    style = pair / "source/0000.jpg"
    domain_adapt.translate(pair / "test", weights, tmp_path / "back", to="source", style=style)
    assert pixels(tmp_path / "back/images/0000.jpg").shape == first.shape


def trained_on(monkeypatch):
    """By stage, the sets that its trainer was given."""
    sets = {}

    def spy(stage, state, trainer):
        sets[trainer.name] = trainer.batches
        original(stage, state, trainer)

    original = TrainDetector._train
    monkeypatch.setattr(TrainDetector, "_train", spy)
    return sets


def test_half_of_the_source_stays_as_it_was(adapt, tmp_path, monkeypatch):
    stages = trained_on(monkeypatch)
    adapt(tmp_path, method="color-matching")
    paths = stages["adapt"].views["source"].paths.tolist()
    assert np.mean([b"/translated/images/" in path for path in paths]) == 0.5


def test_shifted_views_mirror_the_source(adapt, tmp_path, monkeypatch):
    stages = trained_on(monkeypatch)
    adapt(tmp_path, method="darl")
    batch = stages["adapt"][3]
    for number in range(3):
        for own, copy in zip(batch["source"], batch[f"translated_{number}"], strict=True):
            assert torch.equal(own["instances"].gt_boxes.tensor, copy["instances"].gt_boxes.tensor)
            assert f"/images/{number + 1}/" in copy["file_name"]


def test_the_translators_detector_is_not_handed_on(adapt, tmp_path):
    stages = [
        {"NAME": "burn-in", "SHARE": 1},
        {"NAME": "translator", "SHARE": 1, "OPTS": ["MODEL.META_ARCHITECTURE", "DUNIT"]},
        {"NAME": "adapt", "SHARE": 1, "OPTS": ["SOLVER.BASE_LR", 1e-30]},
    ]
    for own, kept in (True, "burn-in"), (False, "translator"):
        folder = tmp_path / kept
        adapt(folder, "ADAPT.STAGES", stages, "ADAPT.OWN_DETECTOR", own, method="dunit", steps=6)
        last, start = (
            torch.load(folder / f"checkpoints/{x}/detector.pth") for x in ("adapt", kept)
        )
        torch.testing.assert_close(last["model"], start["model"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        *sorted((CONFIGS / "dunit").iterdir()),
        *(CONFIGS / f"ssd300/{x}.yaml" for x in ("htcn", "dt-pl")),
    ],
    ids=lambda file: f"{file.parent.name}/{file.stem}",
)
def test_the_papers_configs_run_through_every_stage(config, pair, tmp_path):
    ssd = config.parent.name == "ssd300"
    cfg = load_config(config, [*TINY, "DATASETS.PAIR", pair, "OUTPUT_DIR", tmp_path])
    small = [
        "SOLVER.IMS_PER_BATCH",
        1,
        "INPUT.TRAIN_SIZE",
        [64, 64],
        "MODEL.ROI_BOX_HEAD.FC_DIM",
        8,
    ]
    stages = [own | {"SHARE": 1, "OPTS": own.get("OPTS", []) + small} for own in cfg.ADAPT.STAGES]
    opts = ["ADAPT.STAGES", stages, "SOLVER.MAX_ITER", len(stages), "INPUT.MIN_SIZE_TEST", 64]
    merge_opts(cfg, [*opts, "MODEL.ROI_BOX_HEAD.FC_DIM", 8, "DATASETS.TEST", pair / "test"])
    assert np.isfinite(train(cfg)["after"]["AP"])
    detector = torch.load(tmp_path / "model_final.pth")["config"]["MODEL.DETECTOR"]
    assert detector == ("SSD" if ssd else "GeneralizedRCNN")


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


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.2, 5), ((0.3, 0.5, 1), (100, 0, 0))])
def test_detail_too_fine_for_the_networks_is_darkened_with_the_rest(gain, offset):
    rng = np.random.default_rng(0)
    pixels = np.linspace(30, 225, 96)[:, None, None] + rng.integers(-30, 30, (96, 128, 3))
    image = Image.fromarray(pixels.astype(np.uint8))
    small = np.asarray(image.resize((32, 24), Image.Resampling.BILINEAR), float)
    before, after = (torch.tensor(own).permute(2, 0, 1) for own in (small, small * gain + offset))
    expected = np.asarray(image, float) * gain + offset
    assert np.abs(np.asarray(_change_alike(image, before, after)) - expected).max() <= 2
