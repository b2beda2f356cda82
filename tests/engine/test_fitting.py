import pytest

from domain_adapt.config_io import load_config
from domain_adapt.data.catalog import load_labelled
from domain_adapt.engine.fitting import fit_to_data
from helpers import coco_content, save_image, write


@pytest.fixture
def fitted(tmp_path):
    """The default detector's config, for 1200x800 images whose objects have this side."""

    def fit(side, *opts, device="cpu"):
        save_image(tmp_path / "a.jpg", (1200, 800))
        content = coco_content([(0, 0, side, side)], size=(1200, 800))
        cfg = load_config("methods/auto.yaml", ["MODEL.DEVICE", device, *opts])
        fit_to_data(cfg, load_labelled(write(tmp_path / "labels.json", content)))
        return cfg

    return fit


def sizes(cfg):
    return cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.TRAIN_SIZE


def test_small_objects_get_larger_images_and_train_on_crops(fitted):
    assert sizes(fitted(400)) == (192, (192, 288))
    assert sizes(fitted(20)) == (352, (256, 384))
    assert sizes(fitted(20, device="cuda")) == (640, (480, 704))


def test_a_size_that_is_given_holds_in_training_too(fitted):
    assert sizes(fitted(20, "INPUT.MIN_SIZE_TEST", 128)) == (128, (128, 192))
    assert sizes(fitted(20, "INPUT.TRAIN_SIZE", (64, 64))) == (352, (64, 64))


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
