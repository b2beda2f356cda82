import math
from itertools import permutations

import pytest
import torch

from domain_adapt.modeling.set_loss import SetTargets, set_losses

QUERIES, CLASSES = 6, 3


def random_boxes(count):
    corners = torch.rand(count, 2) * 0.6
    return torch.cat([corners, corners + 0.05 + 0.3 * torch.rand(count, 2)], dim=1)


def box_costs(a, b):
    def area(x1, y1, x2, y2):
        return max(x2 - x1, 0) * max(y2 - y1, 0)

    def centred(x1, y1, x2, y2):
        return (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1

    shared = area(*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:]))
    hull = area(*map(min, a[:2], b[:2]), *map(max, a[2:], b[2:]))
    union = area(*a) + area(*b) - shared
    l1 = sum(abs(p - q) for p, q in zip(centred(*a), centred(*b), strict=True))
    return 5 * l1, 2 * (1 - shared / union + (hull - union) / hull)


def literal_losses(scores, boxes, truth, labels, softmax):
    """Eq. 1 of the paper by trying every matching, and then Eq. 2."""

    def cost(queries):
        pairs = zip(queries, truth, labels, strict=True)
        return sum(sum(box_costs(boxes[q], box)) - scores[q][label] for q, box, label in pairs)

    matched = min(permutations(range(QUERIES), len(truth)), key=cost)
    label_of, loss = dict(zip(matched, labels, strict=True)), 0
    for query, row in enumerate(scores):
        if softmax and query in label_of:
            loss -= math.log(row[label_of[query]])
        elif softmax:
            loss -= 0.1 * math.log(1 - sum(row))
        for label, p in enumerate(() if softmax else row):
            if label_of.get(query) == label:
                loss -= 0.25 * (1 - p) ** 2 * math.log(p)
            else:
                loss -= 0.75 * p**2 * math.log(1 - p)
    placed = [box_costs(boxes[q], box) for q, box in zip(matched, truth, strict=True)]
    return [loss, sum(each[0] for each in placed), sum(each[1] for each in placed)]


def scene(objects):
    scores = torch.randn(QUERIES, CLASSES + 1).softmax(dim=1)[:, :-1]
    labels, nothing = torch.randint(CLASSES, (objects,)), torch.zeros(objects, dtype=torch.bool)
    every_class = torch.ones(CLASSES, dtype=torch.bool)
    targets = SetTargets(random_boxes(objects), labels, nothing, torch.empty(0, 4), every_class)
    return scores.requires_grad_(), random_boxes(QUERIES).requires_grad_(), targets


@pytest.mark.parametrize("softmax", [True, False])
@pytest.mark.parametrize("objects", [0, 1, 4])
def test_it_is_the_papers_loss(objects, softmax):
    scores, boxes, targets = scene(objects)
    lists = (each.tolist() for each in (scores, boxes, targets.boxes, targets.labels))
    found = [each.item() for each in set_losses(scores, boxes, targets, softmax).values()]
    assert found == pytest.approx(literal_losses(*lists, softmax), rel=1e-4)


@pytest.mark.parametrize("softmax", [True, False])
def test_ignore_regions_and_unlabelled_classes_are_not_background(softmax):
    scores, boxes, targets = scene(0)
    boxes = boxes.detach() + torch.arange(QUERIES)[:, None]
    targets = targets._replace(regions=boxes[:1], labelled=torch.tensor([True, False, True]))
    set_losses(scores, boxes, targets, softmax)["loss_cls"].backward()
    assert (scores.grad > 0).tolist() == [[False] * 3] + [[True, False, True]] * (QUERIES - 1)


def test_a_label_of_the_class_alone_moves_no_box():
    scores, boxes, targets = scene(2)
    targets = targets._replace(class_only=torch.tensor([True, False]))
    sum(set_losses(scores, boxes, targets, True).values()).backward()
    assert boxes.grad.any(dim=1).sum() == 1
    assert (scores.grad < 0).sum() == 2
