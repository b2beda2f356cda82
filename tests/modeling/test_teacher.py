import math

import pytest
import torch
from detectron2.structures import Boxes, Instances

from domain_adapt.modeling.terms.teacher import class_thresholds, pseudo_labels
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
    assert term.teacher.model.head.cls_score.bias[0].item() == pytest.approx(0.95 * 1 + 0.05 * 3)
    assert not any(module.training for module in term.teacher.modules())
    assert not any(parameter.requires_grad for parameter in term.parameters())


@pytest.mark.parametrize("floor", [0.0, 1.0])
def test_pseudo_labels_teach_and_leave_the_normaliser_alone(floor, storage):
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
    boxes = sum(storage.history(f"teacher/boxes_of_class_{k}").latest() for k in range(3))
    assert bool(losses["loss_box_reg_teacher"]) == bool(boxes) == (floor == 0)
