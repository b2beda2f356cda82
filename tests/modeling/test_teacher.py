import math

import pytest
import torch
from detectron2.structures import Boxes, Instances

from domain_adapt.modeling.detectors import SoftTargets
from domain_adapt.modeling.mean_teacher.collapse import PERIOD, CollapseGuard
from domain_adapt.modeling.mean_teacher.targets import class_thresholds, pseudo_labels, soft_losses
from helpers import record, tiny_model

pytestmark = pytest.mark.usefixtures("storage")


def batch():
    return {"source": [record([[10, 10, 60, 70]], [0])], "masked_target": [record()]}


def test_thresholds_follow_each_classs_confidence():
    thresholds = class_thresholds(torch.tensor([0.8, 0.4, 0.01]), share=0.75, floor=0.25)
    assert thresholds.tolist() == pytest.approx([0.6, 0.75 * math.sqrt(0.32), 0.25])


def test_doubtful_detections_are_ignored_and_weak_ones_are_background():
    boxes = Boxes(torch.arange(16.0).view(4, 4))
    scores, classes = torch.tensor([0.5, 0.5, 0.3, 0.3]), torch.tensor([0, 1, 0, 1])
    found = Instances((20, 20), pred_boxes=boxes, scores=scores, pred_classes=classes)
    labels = pseudo_labels(found, torch.tensor([0.4, 0.8]), doubt=0.6)
    assert labels["instances"].gt_boxes.tensor.equal(boxes.tensor[:1])
    assert labels["ignore_regions"].equal(boxes.tensor[1:3])


def test_the_teacher_is_a_frozen_running_average():
    model = tiny_model("methods/teacher.yaml")
    term, student = model.terms.MeanTeacher, model.detector.model.head.cls_score.bias
    student.data.fill_(1)
    term.before_training(model.detector)
    student.data.fill_(3)
    term.after_step(model.detector)
    assert term.teacher.model.head.cls_score.bias[0].item() == pytest.approx(0.99 * 1 + 0.01 * 3)
    assert not any(module.training for module in term.teacher.modules())
    assert not any(parameter.requires_grad for parameter in term.parameters())


@pytest.mark.parametrize("floor", [0.0, 1.0])
def test_pseudo_labels_teach_and_leave_the_normaliser_alone(floor):
    opts = ["ADAPT.TEACHER.THRESHOLD_FLOOR", floor, "MODEL.RETINANET.SCORE_THRESH_TEST", 0]
    model, baseline = (
        tiny_model("methods/teacher.yaml", *opts),
        tiny_model("methods/source-only.yaml"),
    )
    inputs = batch()
    losses = model(inputs)
    baseline({"source": inputs["source"]})
    assert model.detector.loss_normalizer == baseline.detector.loss_normalizer
    assert losses["loss_cls_teacher"] > 0
    boxes = sum(model.logged[f"teacher/boxes_of_class_{k}"] for k in range(3))
    assert bool(losses["loss_box_reg_teacher"]) == bool(boxes) == (floor == 0)


@pytest.mark.parametrize("boxes_a_row", [1, 3])
def test_soft_losses_equal_their_definition(boxes_a_row):
    student, teacher = (
        SoftTargets(torch.randn(7, 4).double(), torch.randn(7, boxes_a_row, 4).double())
        for _ in range(2)
    )
    classes = boxes = total = 0
    for row in range(7):
        p, q = (side.logits[row].softmax(0).tolist() for side in (student, teacher))
        kl = sum(b * math.log(b / a) for a, b in zip(p, q, strict=True))
        k = q.index(max(q[:3])) if boxes_a_row > 1 else 0
        classes += max(1 - p[3], 1 - q[3]) ** 2 * kl
        boxes += (1 - q[3]) ** 2 * (
            student.deltas[row, k] - teacher.deltas[row, k]
        ).abs().sum().item()
        total += (1 - q[3]) ** 2
    assert soft_losses(student, teacher).tolist() == pytest.approx([classes / total, boxes / total])


@pytest.mark.parametrize(
    "config",
    [
        "Base-RetinaNet-R18.yaml",
        "Base-FasterRCNN-R18.yaml",
        pytest.param("Base-SSD300.yaml", marks=pytest.mark.slow),
    ],
)
def test_soft_targets_teach_only_where_the_student_differs(config):
    model = tiny_model(config, "ADAPT.TERMS", ["MeanTeacher"], "ADAPT.TEACHER.SOFT", True)
    inputs = batch()
    assert model(inputs)["loss_cls_teacher"].item() == pytest.approx(0, abs=1e-4)
    inputs["masked_target"][0]["image"] = record()["image"]
    model.detector.model.backbone.apply(
        lambda m: isinstance(m, torch.nn.Conv2d) and m.weight.data.mul_(1.1)
    )
    losses = model(inputs)
    (losses["loss_cls_teacher"] + losses["loss_box_reg_teacher"]).backward()
    assert min(losses["loss_cls_teacher"], losses["loss_box_reg_teacher"]) > 0
    assert any(p.grad is not None and p.grad.any() for p in model.detector.trunk_parameters())
    assert all(module.training for module in model.detector.model.children())


@pytest.mark.parametrize(
    ("counts", "back_to"),
    [
        ([4, 5, 3, 2, 1], 1),
        ([4, 6, 90], 1),
        ([0, 1, 9, 30], None),
        ([80, 95, 70], None),
        ([0.2, 0], None),
    ],
)
def test_a_collapse_goes_back_to_the_last_good_model(counts, back_to):
    teacher, student = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)
    guard = CollapseGuard(teacher)
    for period, count in enumerate(counts):
        teacher.bias.data.fill_(period)
        for _ in range(PERIOD):
            guard.count(torch.tensor(float(count)))
            guard.watch(teacher, student)
    assert guard.tripped == (back_to is not None)
    if guard.tripped:
        assert teacher.bias.item() == student.bias.item() == back_to
