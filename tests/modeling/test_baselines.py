"""Each baseline's loss against a slow, literal version of its equation."""

import math
from itertools import product
from statistics import mean

import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import box_iou

from domain_adapt.modeling import Step
from domain_adapt.modeling.baselines import bsr_wst, daf, daod, darl, htcn
from domain_adapt.modeling.baselines.adversarial import Reversal
from helpers import EAGER, record, tiny_model

pytestmark = pytest.mark.usefixtures("storage")


def batch(model):
    labelled = [record([[10, 10, 60, 70]], [1]) for _ in range(2)]
    return {view: [record(), record()] if "target" in view else labelled for view in model.views}


def entropy(logit):
    p = 1 / (1 + math.exp(-logit))
    return -p * math.log2(p) - (1 - p) * math.log2(1 - p)


def test_srrs():
    corners = 6 * torch.rand(40, 2)
    boxes = torch.cat([corners, corners + 10 + 6 * torch.rand(40, 2)], dim=1)
    scores, classes = (3 * torch.randn(40, 3)).softmax(dim=1), torch.tensor([0, 1, 1])
    found = torch.cat([boxes[:2], boxes[:1] + 100])
    expected = []
    for box, label in zip(found, classes, strict=True):
        pairs = zip(box_iou(box[None], boxes)[0].tolist(), scores[:, label].tolist(), strict=True)
        expected.append(mean([o * p for o, p in pairs if o >= 0.5 and p >= 0.05] or [0]))
    assert bsr_wst.reliability(found, classes, boxes, scores).tolist() == pytest.approx(expected)
    assert expected[0] > 0 == expected[2]


def test_weak_self_training():
    logits, labels = torch.randn(3, 30, 3).double(), torch.full((3, 30), 2)
    labels[0, :3], labels[1, :2] = torch.tensor([0, 1, -1]), torch.tensor([1, -1])
    total = 0
    for own, wanted in zip(logits.softmax(dim=2).tolist(), labels.tolist(), strict=True):
        positives = [-math.log(p[k]) for p, k in zip(own, wanted, strict=True) if k in (0, 1)]
        negatives = [-math.log(p[2]) for p, k in zip(own, wanted, strict=True) if k == 2]
        hard = sorted(negatives, reverse=True)[: 3 * len(positives)]
        total += sum(positives) + sum(sorted(hard)[: len(hard) // 3])
    assert bsr_wst.weak_self_training_loss(logits, labels).item() == pytest.approx(total / 3)


def test_background_score_regularisation():
    logits = torch.randn(200, 4).double() + torch.tensor([0, 0, 0, 3])
    scores = logits.softmax(dim=1).tolist()
    objects = sum(max(row) != row[3] for row in scores)
    assert 0 < 3 * objects < 200
    expected = mean(
        abs(0.4 - p) ** 2 * (-0.4 * math.log(p) - 0.6 * math.log(1 - p))
        for p in sorted(row[3] for row in scores)[: 3 * objects]
    )
    assert bsr_wst.background_score_loss(logits, 0.4, 2).item() == pytest.approx(expected)
    assert bsr_wst.background_score_loss(logits + torch.tensor([0, 0, 0, 99]), 0.4, 2) == 0


@pytest.mark.parametrize(
    ("config", "before", "after"),
    [("methods/bsr.yaml", "layer2", "layer3"), ("ssd300/bsr.yaml", "conv4_3", "conv5_1")],
)
def test_bsr_reverses_the_gradient_of_the_layers_before_its_map(config, before, after):
    model = tiny_model(config, "ADAPT.BACKGROUND_SCORE", 0.005)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.fill_(1)  # timm starts a block's last one at 0
    inputs = {view: records[:1] for view, records in batch(model).items()}
    layers = [
        next(p for name, p in model.named_parameters() if part in name and p.dim() == 4)
        for part in (before, after)
    ]
    turned = torch.autograd.grad(model(inputs)["loss_bsr"], layers)
    logits = model.detector.anchor_logits(model.detector(inputs["target"])).flatten(0, 1)
    plain = torch.autograd.grad(bsr_wst.background_score_loss(logits, 0.5, 2), layers)
    assert all(gradient.any() for gradient in plain)
    torch.testing.assert_close(turned, (-plain[0], plain[1]), rtol=1e-4, atol=1e-10)


@pytest.mark.parametrize("config", ["methods/wst.yaml", "ssd300/wst.yaml"])
def test_wst_teaches_classes_and_no_boxes(config):
    model = tiny_model(config, *EAGER, "ADAPT.WST.THRESHOLD", 0.01)
    model({view: records[:1] for view, records in batch(model).items()})["loss_wst"].backward()
    head = model.detector.model.head
    assert model.logged["wst/boxes"] > 0
    assert any(p.grad.any() for p in head.cls_score.parameters())
    assert all(p.grad is None for p in head.bbox_pred.parameters())


def test_htcns_masks_and_weights():
    maps, pixels, images = torch.randn(2, 3, 2, 2), torch.randn(2, 1, 2, 2), torch.randn(2)
    masked, weighted = htcn.with_local_masks(maps, pixels), htcn.with_image_weights(maps, images)
    for n, c, y, x in product(range(2), range(3), range(2), range(2)):
        value, place = maps[n, c, y, x].item(), (n, c, y, x)
        assert masked[place] == pytest.approx(value * (2 - entropy(pixels[n, 0, y, x])), abs=1e-5)
        assert weighted[place] == pytest.approx(value * (1 + entropy(images[n])), abs=1e-5)


def test_dafs_losses():
    source, target = torch.randn(3).double(), torch.randn(5).double()
    errors = [*(-source.sigmoid().log()).tolist(), *(-(1 - target.sigmoid()).log()).tolist()]
    assert daf.domain_loss(source, target).item() == pytest.approx(mean(errors))

    patches, regions = list(torch.randn(2, 1, 3, 4).double()), [source, target]
    expected = mean(
        abs(mean(image.sigmoid().flatten().tolist()) - score)
        for image, own in zip(patches, regions, strict=True)
        for score in own.sigmoid().tolist()
    )
    assert daf.consistency_loss(patches, regions).item() == pytest.approx(expected)


def test_darls_loss():
    logits = torch.randn(5, 2, 5, 3, 4).double()
    expected = mean(
        -math.log(logits[domain, n, :, y, x].softmax(dim=0)[domain])
        for domain, n, y, x in product(range(5), range(2), range(3), range(4))
    )
    assert darl.multi_domain_loss(logits).item() == pytest.approx(expected)


def test_daods_loss():
    plain, restyled = ([torch.randn(2, 3, side, side) for side in (4, 2)] for _ in range(2))
    expected = mean(
        mean((a - b) ** 2 for a, b in zip(*(x.flatten().tolist() for x in pair), strict=True))
        for pair in zip(plain, restyled, strict=True)
    )
    assert daod.feature_consistency_loss(plain, restyled).item() == pytest.approx(expected)


def test_a_teacher_without_negatives_teaches_no_background():
    opts = ["ADAPT.TEACHER.THRESHOLD_FLOOR", 1, "ADAPT.TEACHER.NEGATIVES"]
    models = [tiny_model("methods/teacher.yaml", *opts, negatives) for negatives in (True, False)]
    with_them, without = (model(batch(model))["loss_cls_teacher"] for model in models)
    assert with_them > 0 == without


@pytest.mark.parametrize(
    ("method", "judges"),
    [
        ("htcn", ["pixel", "middle", "image"]),
        ("daf", ["patches", "regions"]),
        ("darl", ["domains"]),
        ("daod", []),
    ],
)
def test_every_loss_reaches_the_trunk_and_every_discriminator_is_scored(method, judges):
    model = tiny_model(f"methods/{method}.yaml")
    inputs = batch(model) | ({"translated_0": batch(model)["source"]} if method == "daod" else {})
    early = next(model.detector.trunk_parameters())
    for name, loss in model(inputs).items():
        assert torch.autograd.grad(loss, early, retain_graph=True)[0].any(), name
    assert list(model.logged) == [f"accuracy/{name}" for name in judges]


def test_accuracy_weighs_both_sides_alike():
    model = tiny_model("methods/source-only.yaml")
    step = Step(model.detector, batch(model), ["source"], 1.0)
    step.log_accuracy("d", torch.tensor([1.0]), torch.tensor([-1.0, 2, 3, 4]))
    assert step.logged["accuracy/d"] == (1 + 0.25) / 2


@pytest.mark.parametrize(("progress", "factor"), [(0, 0), (0.1, -0.15), (0.5, -0.3)])
def test_the_reversal_grows_to_its_strength(progress, factor):
    model, maps = tiny_model("methods/source-only.yaml"), torch.ones(3, requires_grad=True)
    step = Step(model.detector, batch(model), ["source"], progress)
    Reversal(0.3, ramp=0.2)(step, torch.nn.Identity(), maps).sum().backward()
    assert maps.grad.tolist() == pytest.approx([factor] * 3)


@pytest.mark.parametrize("joint", [True, False])
def test_only_a_joint_norm_lets_the_image_discriminator_see_a_change_of_contrast(joint):
    model = tiny_model("methods/dann.yaml", "ADAPT.IMAGE.JOINT_NORM", joint)
    step, term = Step(model.detector, batch(model), ["source"], 1.0), model.terms.ImageAdversarial
    maps = F.relu(torch.randn(4, model.detector.feature_shape("res4").channels, 16, 16))
    source, target = term.eval().logits(step, [maps, 3 * maps])
    assert torch.allclose(source, target, atol=1e-3) != joint
