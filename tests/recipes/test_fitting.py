import numpy as np
import pytest

import domain_adapt
from domain_adapt import InputError
from domain_adapt.config.io import load_config
from domain_adapt.data.augmentation import inference_scale
from domain_adapt.data.catalog import load_labelled
from domain_adapt.data.image_set import BOX, ImageSet, pack_paths
from domain_adapt.files import read_json
from domain_adapt.recipes import fitting
from domain_adapt.recipes.fitting import fit_to_data
from helpers import assert_same_weights, coco_content, save_image, write


@pytest.fixture
def fitted(tmp_path):
    """The default detector's config, for 1200x800 images whose objects have this side."""

    def fit(side, *opts, device="cpu", also=()):
        save_image(tmp_path / "a.jpg", (1200, 800))
        content = coco_content([(0, 0, side, side), *also], size=(1200, 800))
        cfg = load_config("methods/auto.yaml", ["MODEL.DEVICE", device, *opts])
        fit_to_data(cfg, load_labelled(write(tmp_path / "labels.json", content)))
        return cfg

    return fit


def sizes(cfg):
    return cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.TRAIN_SIZE


def test_small_objects_get_larger_images_and_train_on_crops(fitted):
    assert sizes(fitted(400)) == (192, (192, 288))
    assert sizes(fitted(20)) == (640, (256, 384))
    assert sizes(fitted(20, device="cuda")) == (640, (480, 704))


def test_a_crop_grows_to_hold_large_objects_as_far_as_a_step_can_afford(fitted):
    small = [(30 * index, 0, 20, 20) for index in range(1, 8)]
    assert sizes(fitted(20, also=[*small, (0, 100, 200, 200)])) == (640, (256, 384))
    assert sizes(fitted(20, also=[*small, (0, 100, 700, 700)])) == (640, (352, 512))


def test_a_size_that_is_given_holds_in_training_too(fitted):
    assert sizes(fitted(20, "INPUT.MIN_SIZE_TEST", 128)) == (128, (128, 192))
    assert sizes(fitted(20, "INPUT.TRAIN_SIZE", (64, 64))) == (640, (64, 64))


@pytest.mark.parametrize(
    ("device", "opts", "expected"),
    [
        ("cpu", [], ("resnet18.tv_in1k", 64)),
        ("cuda", [], ("resnet50.tv_in1k", 128)),
        ("cuda", ["MODEL.TIMM.FOLDER", "weights"], ("resnet18.tv_in1k", 128)),
        ("cuda", ["MODEL.TIMM.NAME", "resnet34", "MODEL.FPN.OUT_CHANNELS", 32], ("resnet34", 32)),
    ],
)
def test_a_gpu_gets_a_larger_model(fitted, device, opts, expected):
    model = fitted(100, *opts, device=device).MODEL
    assert expected == (model.TIMM.NAME, model.FPN.OUT_CHANNELS)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_fitting_a_fitted_config_changes_nothing(pair, device):
    cfg, source = load_config("methods/auto.yaml"), load_labelled(pair / "source")
    cfg.MODEL.DEVICE = device
    fit_to_data(cfg, source)
    once = cfg.dump()
    fit_to_data(cfg, source)
    assert cfg.dump() == once


def one_image(size, side):
    boxes, paths = np.zeros(1, BOX), pack_paths(["a.jpg"])
    boxes["xyxy"] = 0, 0, side, side
    return ImageSet("big", "coco", ("dot",), paths, paths, np.arange(1), np.array([size]), boxes)


@pytest.mark.parametrize("config", ["methods/auto.yaml", "Base-FasterRCNN-R18.yaml"])
@pytest.mark.parametrize("seed", range(10))
def test_objects_stay_learnable_in_large_images(config, seed):
    rng = np.random.default_rng(seed)
    size, side = (rng.integers(1000, 6000), rng.integers(300, 3000)), rng.integers(8, 60)
    cfg = load_config(config, ["MODEL.DEVICE", "cpu"])
    fit_to_data(cfg, one_image(size, side))
    scale = inference_scale(*size, cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
    assert scale * side >= 0.85 * min(side, 16)
    assert np.prod(cfg.INPUT.TRAIN_SIZE) <= 500**2


def test_objects_that_no_size_can_show_are_refused():
    with pytest.raises(InputError, match="dot boxes are too small"):
        fit_to_data(load_config("methods/auto.yaml"), one_image((10000, 8500), 10))


@pytest.mark.parametrize("given", [False, True])
def test_a_detector_of_crowded_images_finds_more_than_100(given, adapt, tmp_path):
    save_image(tmp_path / "data/a.jpg", (160, 120))
    boxes = [(x, y, 7, 7) for x in range(0, 160, 8) for y in range(0, 120, 8)]
    write(tmp_path / "data/labels.json", coco_content(boxes, size=(160, 120)))
    data = dict.fromkeys(("source", "target"), tmp_path / "data")
    opts = "MODEL.RETINANET.SCORE_THRESH_TEST", 0
    if given:
        adapt(tmp_path / "sparse", method="source-only", steps=1)
        data["weights"] = tmp_path / "sparse/model_final.pth"
    adapt(tmp_path / "run", *opts, method="source-only", steps=1, **data)
    file = domain_adapt.predict(data["source"], tmp_path / "run/model_final.pth", tmp_path / "out")
    assert len(read_json(file)["annotations"]) >= len(boxes)


def test_a_run_resumes_with_the_values_it_was_fitted_to(adapt, tmp_path, monkeypatch):
    for run in "whole", "resumed":
        adapt(tmp_path / run, method="source-only", steps=1)
    for name in "model_final.pth", "results.json":
        (tmp_path / "resumed" / name).unlink()
    for key in "INPUT.MIN_SIZE_TEST", "TEST.DETECTIONS_PER_IMAGE":
        monkeypatch.setitem(fitting._FITTERS, key, lambda *_: 320)
    adapt(tmp_path / "resumed", method="source-only", steps=1, resume=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "resumed")
