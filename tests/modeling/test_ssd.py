"""SSD against torchvision's, which numbers the background 0 where ours has it last."""

import pytest
import timm
import torch
from detectron2.structures import ImageList
from torchvision.models.detection import ssd300_vgg16
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList as TorchvisionImages
from torchvision.ops import box_iou

from domain_adapt.modeling.ssd import per_anchor
from domain_adapt.modeling.ssd.loss import (
    ANCHORS_PER_CELL,
    EXTRA_RATIOS,
    MAP_SIZES,
    STEPS,
    match_anchors,
)
from domain_adapt.ops.boxes import pad_batch
from helpers import record, tiny_model


@pytest.fixture(scope="module")
def ssd():
    return tiny_model("Base-SSD300.yaml").detector.model


@pytest.fixture(scope="module")
def oracle():
    return ssd300_vgg16(weights_backbone=None, num_classes=4)


def random_boxes(count):
    corners = 200 * torch.rand(count, 2)
    return torch.cat([corners, corners + 4 + 95 * torch.rand(count, 2)], dim=1)


def head_outputs(images):
    shapes = list(zip(ANCHORS_PER_CELL, MAP_SIZES, strict=True))
    ours = [[torch.randn(images, 4 * a, side, side) for a, side in shapes] for _ in range(2)]
    theirs = {
        "cls_logits": per_anchor(ours[0], 4).roll(1, 2),
        "bbox_regression": per_anchor(ours[1], 4),
    }
    return ours, theirs


def sized(count, size=(300, 300)):
    return ImageList(torch.empty(count, 3, 300, 300), [size] * count)


def test_anchors(ssd):
    scales = [size / 300 for size in (30, 60, 111, 162, 213, 264, 315)]
    generator = DefaultBoxGenerator(list(EXTRA_RATIOS), scales=scales, steps=list(STEPS))
    maps = [torch.empty(1, 1, side, side) for side in MAP_SIZES]
    (expected,) = generator(TorchvisionImages(torch.empty(1, 3, 300, 300), [(300, 300)]), maps)
    assert len(expected) == 8732
    torch.testing.assert_close(ssd.anchors, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_matching_and_loss(ssd, oracle, seed):
    torch.manual_seed(seed)
    boxes = [random_boxes(count) for count in (1, 0, 30)]
    classes = [torch.randint(3, (len(each),)) for each in boxes]
    matches = [
        oracle.proposal_matcher(box_iou(each, ssd.anchors))
        if len(each)
        else torch.full((8732,), -1)
        for each in boxes
    ]
    assert match_anchors(pad_batch(boxes), ssd.anchors, 0.5).equal(torch.stack(matches))

    ours, theirs = head_outputs(3)
    targets = [{"boxes": b, "labels": c + 1} for b, c in zip(boxes, classes, strict=True)]
    expected = oracle.compute_loss(targets, theirs, [ssd.anchors] * 3, matches)
    truth = [
        record(b.tolist(), c.tolist())["instances"] for b, c in zip(boxes, classes, strict=True)
    ]
    losses = ssd.forward_training(sized(3), [], ours, truth)
    torch.testing.assert_close(losses["loss_cls"], expected["classification"])
    torch.testing.assert_close(losses["loss_box_reg"], expected["bbox_regression"])


def test_decoding(ssd, oracle):
    ours, theirs = head_outputs(2)
    expected = oracle.postprocess_detections(theirs, [ssd.anchors] * 2, [(300, 300)] * 2)
    found = ssd.forward_inference(sized(2, size=(150, 600)), [], ours)
    for instances, reference in zip(found, expected, strict=True):
        assert instances.pred_classes.equal(reference["labels"] - 1)
        torch.testing.assert_close(instances.scores, reference["scores"])
        unwarped = reference["boxes"] * torch.tensor([2, 0.5, 2, 0.5])
        torch.testing.assert_close(instances.pred_boxes.tensor, unwarped, rtol=0, atol=1e-3)


def test_boxes_are_warped_with_the_image(ssd):
    ours, _ = head_outputs(1)
    square = ssd.forward_training(
        sized(1), [], ours, [record([[30, 60, 130, 200]], [1])["instances"]]
    )
    wide = ssd.forward_training(
        sized(1, (150, 600)), [], ours, [record([[60, 30, 260, 100]], [1])["instances"]]
    )
    torch.testing.assert_close(square, wide)


def test_it_is_an_ordinary_meta_architecture(ssd):
    inputs = [record([[5, 5, 50, 50]], [0], size=(80, 120)) | {"height": 160, "width": 240}]
    with torch.no_grad():
        assert ssd.train()(inputs).keys() == {"loss_cls", "loss_box_reg"}
        assert ssd.eval()(inputs)[0]["instances"].image_size == (160, 240)


@pytest.mark.slow
def test_the_trunk_starts_as_imagenets_vgg():
    ours = tiny_model("Base-SSD300.yaml", "MODEL.TIMM.PRETRAINED", True).detector.model.backbone
    vgg, images = timm.create_model("vgg16.tv_in1k", pretrained=True), torch.randn(1, 3, 320, 320)
    torch.testing.assert_close(
        ours(images)["conv4_3"], vgg.features[:23](images), rtol=0, atol=1e-3
    )
    assert ours.conv6.weight[5, 7, 1, 2] == vgg.pre_logits.fc1.weight[20, 7, 3, 6]
    assert ours.conv7.weight[5, 7] == vgg.pre_logits.fc2.weight[20, 28]
