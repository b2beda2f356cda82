"""Files in the form of Detectron2's zoo, made from the keys of its own models."""

import pickle
import re
from pathlib import Path

import detectron2
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import build_model as build_stock_model

from domain_adapt import InputError
from domain_adapt.checkpoint.building import build_model, read_model_weights
from domain_adapt.config.io import load_config
from helpers import record

ZOO = Path(detectron2.__file__).parent / "model_zoo/configs/COCO-Detection"
MODELS = [f"faster_rcnn_R_50_{kind}_1x" for kind in ("C4", "DC5", "FPN")] + [
    "retinanet_R_50_FPN_1x"
]
NARROW = {
    "MODEL.DEVICE": "cpu",
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 4,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 2,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
    "MODEL.FPN.OUT_CHANNELS": 8,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 8,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 8,
    "MODEL.ROI_HEADS.NUM_CLASSES": 3,
    "MODEL.RETINANET.NUM_CLASSES": 3,
    "MODEL.PIXEL_STD": [57.0] * 3,
}
CAFFE2_NAMES = {
    "stem.conv1.norm": "res_conv1.norm",
    "stem.": "",
    ".shortcut": "_branch1",
    ".conv1": "_branch2a",
    ".conv2": "_branch2b",
    ".conv3": "_branch2c",
    "norm.weight": "bn_s",
    "norm.bias": "bn_b",
    "weight": "w",
}


def zoo_config(name):
    return load_config(ZOO / f"{name}.yaml", [part for pair in NARROW.items() for part in pair])


def load(name, content, file):
    file.write_bytes(pickle.dumps(content, protocol=2))
    cfg = zoo_config(name)
    cfg.MODEL.WEIGHTS = str(file)
    return build_model(cfg, "abc", read_model_weights(cfg, "abc")).detector


def imagenet_blobs():
    """R-50.pkl: Caffe2's names, a classifier, and no running statistics."""
    trunk = build_stock_model(zoo_config("faster_rcnn_R_50_FPN_1x")).backbone.bottom_up
    blobs = {"fc1000_w": torch.rand(1000, 64).numpy(), "fc1000_b": torch.rand(1000).numpy()}
    for key, value in trunk.state_dict().items():
        if "running_" not in key:
            for ours, theirs in CAFFE2_NAMES.items():
                key = key.replace(ours, theirs)
            blobs[key.replace(".", "_")] = (value + 0.01 * torch.randn_like(value)).numpy()
    return blobs


@pytest.mark.parametrize("name", MODELS)
def test_a_zoo_detector_loads_whole(name, tmp_path):
    stock = build_stock_model(zoo_config(name))
    arrays = {k: v.numpy() for k, v in (dict(stock.named_buffers()) | stock.state_dict()).items()}
    assert any("anchor_generator.cell_anchors.0" in key for key in arrays)
    detector = load(name, {"model": arrays, "__author__": "zoo"}, tmp_path / "model_final.pkl")
    torch.testing.assert_close(detector.model.state_dict(), stock.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", MODELS)
def test_a_zoo_model_trains_from_imagenet(name, tmp_path, storage):
    detector = load(name, imagenet_blobs(), tmp_path / "R-50.pkl").train()
    stock = build_stock_model(zoo_config(name))
    DetectionCheckpointer(stock).load(str(tmp_path / "R-50.pkl"))
    trunk = {k: v for k, v in stock.state_dict().items() if re.search(r"\.(stem|res\d)\.", k)}
    assert len(trunk) == 53 * 5
    ours = detector.model.state_dict()  # its variances are 1 - eps, and Detectron2's are 1
    torch.testing.assert_close({key: ours[key] for key in trunk}, trunk, rtol=2e-5, atol=0)

    records = [record([[10, 10, 60, 70]], [1])]
    total = sum(detector.losses(detector(records), records).values())
    total.backward()
    assert total.isfinite()
    last = next(p for key, p in detector.model.named_parameters() if "res5.2.conv3" in key)
    assert last.grad.any()


@pytest.mark.parametrize("name", MODELS[:2])
def test_an_imagenet_file_must_fill_the_last_stage_too(name, tmp_path):
    blobs = imagenet_blobs()
    del blobs["res5_2_branch2c_w"]
    with pytest.raises(InputError, match=r"missing: \w+\.res5\.2\.conv3\.weight\. "):
        load(name, blobs, tmp_path / "R-50.pkl")


def test_a_mask_rcnn_is_taken_for_its_boxes(tmp_path, caplog):
    name = "../COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x"
    stock = build_stock_model(zoo_config(name)).eval()
    arrays = {key: value.numpy() for key, value in stock.state_dict().items()}
    detector = load(name, {"model": arrays}, tmp_path / "model_final.pkl").eval()
    assert "masks are dropped" in caplog.text
    inputs = [{"image": record()["image"]}]
    (ours,), theirs = detector.detect(inputs), stock(inputs)[0]["instances"]
    assert len(ours)
    assert not ours.has("pred_masks")
    torch.testing.assert_close(ours.pred_boxes.tensor, theirs.pred_boxes.tensor, atol=0.01, rtol=0)
