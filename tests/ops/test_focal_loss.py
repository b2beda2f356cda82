import itertools
import math

import pytest
import torch
from torchvision.ops import box_iou, generalized_box_iou

from domain_adapt.ops.boxes import paired_overlaps
from domain_adapt.ops.focal_loss import focal_loss
from helpers import record, tiny_model


def literal(logits, labels, targets, alpha, gamma):
    total = 0.0
    for image, anchor, label in itertools.product(*map(range, logits.shape)):
        if labels[image, anchor] == -1:
            continue
        own = labels[image, anchor] == label
        p, y = logits[image, anchor, label].sigmoid(), targets[image, anchor] * own
        weight = 1 if alpha < 0 else alpha if own else 1 - alpha
        total += -weight * abs(y - p) ** gamma * (y * p.log() + (1 - y) * (1 - p).log())
    return total


@pytest.mark.parametrize(("alpha", "gamma"), [(0.25, 2.0), (0.5, 0.5), (1.0, 1.0), (-1.0, 0.0)])
def test_it_equals_its_equation(alpha, gamma):
    torch.manual_seed(0)
    logits = torch.randn(2, 15, 3, dtype=torch.float64, requires_grad=True)
    rest = torch.randint(-1, 4, (2, 15)), torch.rand(2, 15, dtype=torch.float64), alpha, gamma
    ours, theirs = (loss(logits, *rest) for loss in (focal_loss, literal))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, theirs)))


def test_paired_overlaps():
    torch.manual_seed(0)
    corners = torch.rand(2, 30, 2)
    first, second = torch.cat([corners, corners + torch.rand(2, 30, 2)], dim=2)
    expected = [each(first, second).diagonal() for each in (box_iou, generalized_box_iou)]
    torch.testing.assert_close(list(paired_overlaps(first, second)), expected)


@pytest.mark.usefixtures("storage")
@pytest.mark.parametrize(("aware", "lowered"), [(True, True), (False, False)])
def test_an_iou_aware_score_is_pulled_down_to_the_iou(aware, lowered):
    detector = tiny_model("Base-RetinaNet-R18.yaml", "MODEL.RETINANET.IOU_AWARE", aware).detector
    detector.model.head.cls_score.bias.data.fill_(math.log(99))
    records = [record([[10, 10, 60, 70]], [1])]
    outputs = detector(records)
    loss = detector.losses(outputs, records)["loss_cls"]
    gradients = torch.autograd.grad(loss, list(outputs.class_maps.values()))
    assert all((each > 0).all() for each in gradients) == lowered
