import onnx
import pytest
import timm
from safetensors.torch import save_file

from domain_adapt import export
from domain_adapt.checkpoint.loading import detector_config, load_trained
from domain_adapt.checkpoint.normalization import normalize_for_trunk
from domain_adapt.checkpoint.weights import read_weights
from domain_adapt.config.io import load_config
from domain_adapt.methods import CONFIGS
from domain_adapt.recipes import resolving
from helpers import STOCK_BACKBONE, TINY

SMALL = "Base-RetinaNet-R18.yaml"
IMAGENET = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
HALVES = [127.5] * 3, [127.5] * 3
INCEPTION_STYLE = ["MODEL.TIMM.NAME", "resnetv2_50x1_bit.goog_in21k"]


def statistics(cfg):
    return cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD


@pytest.mark.parametrize(
    ("config", "opts", "expected"),
    [
        *[(name, [], IMAGENET) for name in (SMALL, "Base-SSD300.yaml", "Labeller-DINOv2.yaml")],
        (SMALL, INCEPTION_STYLE, HALVES),
        ("Labeller-DINOv2.yaml", ["MODEL.TIMM.NAME", "vit_small_patch16_224"], HALVES),
        (SMALL, [*INCEPTION_STYLE, "MODEL.PIXEL_MEAN", [1, 2, 3]], ([1, 2, 3], HALVES[1])),
        (SMALL, [*INCEPTION_STYLE, "MODEL.TIMM.PRETRAINED", False], IMAGENET),
        (SMALL, [*INCEPTION_STYLE, *STOCK_BACKBONE], IMAGENET),
        (SMALL, [*INCEPTION_STYLE, "MODEL.WEIGHTS", "detector.pth"], IMAGENET),
        (
            "Base-RetinaNet-R50.yaml",  # leaves Detectron2's defaults, and BGR
            ["MODEL.WEIGHTS", "", "MODEL.BACKBONE.NAME", "build_retinanet_timm_fpn_backbone"],
            (IMAGENET[0][::-1], IMAGENET[1][::-1]),
        ),
    ],
)
def test_a_pretrained_trunk_gives_its_mean_and_spread(config, opts, expected):
    normalize_for_trunk(cfg := load_config(config, opts))
    assert statistics(cfg) == expected


@pytest.fixture
def pretrained(tmp_path):
    network = timm.create_model("test_resnet")
    assert network.pretrained_cfg["std"] == (0.5, 0.5, 0.5)
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    return "MODEL.TIMM.PRETRAINED", True, "MODEL.TIMM.FOLDER", tmp_path


def test_every_copy_of_the_detector_has_them(adapt, pretrained, tmp_path):
    run = tmp_path / "run"
    adapt(run, *pretrained, method="source-only", steps=2)
    weights = run / "model_final.pth"
    by_shipped_config = load_config(CONFIGS / SMALL, [*TINY, "MODEL.WEIGHTS", weights])
    for cfg in detector_config(weights), by_shipped_config:
        model = load_trained(cfg).detector.model
        assert (model.pixel_mean.flatten().tolist(), model.pixel_std.flatten().tolist()) == HALVES
    assert statistics(load_config(run / "detector.yaml")) == HALVES
    graph = onnx.load(export(weights, tmp_path / "a.onnx")).graph
    tensors = [
        *graph.initializer,
        *(a.t for node in graph.node for a in node.attribute if a.t.dims),
    ]
    assert HALVES[0] in [onnx.numpy_helper.to_array(t).ravel().tolist() for t in tensors]


def test_a_run_with_other_values_keeps_them(adapt, pretrained, tmp_path, monkeypatch):
    options = {"method": "source-only", "steps": 2}
    with monkeypatch.context() as patch:
        patch.setattr(resolving, "normalize_for_trunk", lambda *_: None)
        adapt(tmp_path / "old", *pretrained, **options)
    adapt(tmp_path / "old", *pretrained, resume=True, **options)
    adapt(tmp_path / "new", *pretrained, weights=tmp_path / "old/model_final.pth", **options)
    for run in "old", "new":
        settings = read_weights(str(tmp_path / run / "model_final.pth")).settings
        assert (settings["MODEL.PIXEL_MEAN"], settings["MODEL.PIXEL_STD"]) == IMAGENET
