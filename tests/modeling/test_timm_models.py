import socket
import time

import onnxruntime
import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save_file
from torch import nn

from domain_adapt import InputError, export
from domain_adapt.checkpoint.building import build_model
from domain_adapt.checkpoint.weights import save_detector
from domain_adapt.config.io import load_config
from domain_adapt.modeling.backbones.timm_models import create_feature_network, create_timm_model
from domain_adapt.modeling.translation.discriminators import PretrainedPyramid
from helpers import TINY, record, tiny_model

SMALL = "Base-RetinaNet-R18.yaml"
SWIN = "swin_tiny_patch4_window7_224"


@pytest.mark.parametrize(
    "name",
    [
        SWIN,
        "test_convnext",
        "test_efficientnet",
        pytest.param("swinv2_tiny_window8_256", marks=pytest.mark.slow),
    ],
)
def test_a_trunk_trains_and_detects_at_any_size(name, storage):
    opts = "MODEL.TIMM.NAME", name, "MODEL.RETINANET.SCORE_THRESH_TEST", 0
    detector = tiny_model(SMALL, *opts).detector
    records = [record([[10, 10, 60, 70]], [1], size=(96, 160))]
    outputs = detector(records)
    assert outputs.features["res4"].shape[1:] == (detector.feature_shape("res4").channels, 6, 10)
    sum(detector.losses(outputs, records).values()).backward()
    assert next(detector.trunk_parameters()).grad.any()
    assert len(detector.eval().detect([record(size=(70, 50))])[0])


@pytest.mark.parametrize("name", [SWIN, "swinv2_tiny_window8_256"])
def test_a_swin_gives_timms_own_maps(name):
    small = {"pretrained": False, "embed_dim": 24, "depths": (2, 2, 2, 2)}
    ours = create_feature_network(name, **small)
    theirs = timm.create_model(name, features_only=True, strict_img_size=False, **small).eval()
    for parameters in zip(ours.parameters(), theirs.parameters(), strict=True):
        parameters[1].data = parameters[0].data.normal_(std=0.2)  # V2's blocks start at zero
    for height, width in (32 * torch.randint(1, 9, (4, 2))).tolist():
        images = torch.randn(2, 3, height, width)
        torch.testing.assert_close(ours(images), theirs(images), rtol=0, atol=0)


@pytest.mark.slow
def test_a_swin_exports_for_any_size(tmp_path):
    opts = [*TINY, "MODEL.TIMM.NAME", SWIN, "MODEL.RETINANET.SCORE_THRESH_TEST", 0]
    cfg = load_config(SMALL, [*opts, "INPUT.MIN_SIZE_TEST", 96, "TEST.DETECTIONS_PER_IMAGE", 3])
    detector = build_model(cfg, "abc", None).detector.eval()
    nn.init.normal_(detector.model.head.cls_score.weight, std=0.1)
    save_detector(tmp_path / "a.pth", detector, cfg, "abc")
    session = onnxruntime.InferenceSession(export(tmp_path / "a.pth", tmp_path / "a.onnx"))
    for size in (96, 128), (288, 96):
        image = record(size=size)["image"]
        scores = session.run(["scores"], {"image": image.permute(1, 2, 0).numpy()})[0]
        assert scores == pytest.approx(detector.detect([{"image": image}])[0].scores, abs=1e-3)


@pytest.mark.parametrize(
    ("config", "name", "message"),
    [
        (SMALL, "test_vit", "gives res4, .* needs res3, res5.*build_frozen_vit_backbone"),
        (SMALL, "vit_tiny_patch16_224", "not take images of any size.*build_frozen_vit_backbone"),
        (SMALL, "inception_v3", r"gives res3 as \[288, 9, 13\], not \[288, 12, 16\]"),
        (SMALL, "resnet18.tv_in2k", "Did you mean resnet18.tv_in1k"),
        ("Labeller-DINOv2.yaml", "test_resnet", "does not suit this use"),
    ],
)
def test_a_network_that_cannot_serve_is_refused(config, name, message):
    with pytest.raises(InputError, match=message):
        tiny_model(config, "MODEL.TIMM.NAME", name)


def test_a_critic_sees_its_own_normalisation_and_may_be_a_swin():
    overlay = {"mean": (0.25,) * 3, "std": (0.5,) * 3}
    network = create_feature_network(
        SWIN, pretrained=False, out_indices=(1, 2, 3), pretrained_cfg_overlay=overlay
    )
    seen = []
    network.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    maps = PretrainedPyramid(network, rgb=True)(torch.ones(1, 3, 64, 64))
    assert seen[0].unique().tolist() == [1.5]
    assert [level.shape[1] for level in maps] == [3, 192, 384, 768]


@pytest.fixture
def closed_hub(tmp_path, monkeypatch):
    """An empty cache, and a hub at a port that this test holds and does not listen on."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{port.getsockname()[1]}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path


def test_a_hub_out_of_reach_is_reported_at_once(closed_hub):
    started = time.monotonic()
    with pytest.raises(InputError, match=r"^Cannot load test_resnet \(.*refused.*TIMM\.FOLDER.*$"):
        create_timm_model("test_resnet", pretrained=True, folder="")
    assert time.monotonic() - started < 10


def test_cached_weights_need_no_hub(closed_hub):
    repository, commit = closed_hub / "models--timm--test_resnet.r160_in1k", "0" * 40
    for folder in "refs", f"snapshots/{commit}":
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    state = timm.create_model("test_resnet").state_dict()
    save_file(state, repository / f"snapshots/{commit}/model.safetensors")
    torch.testing.assert_close(
        create_timm_model("test_resnet", pretrained=True).state_dict(), state
    )


def test_a_folder_serves_a_vit_whose_authors_used_another_format(tmp_path):
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    save_file(
        state := timm.create_model(name, depth=1).state_dict(), tmp_path / "model.safetensors"
    )
    network = create_timm_model(name, pretrained=True, folder=str(tmp_path), depth=1)
    torch.testing.assert_close(network.state_dict(), state)
