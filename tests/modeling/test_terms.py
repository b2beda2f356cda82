"""The terms on real detectors."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from domain_adapt.config.io import load_config
from domain_adapt.methods import CONFIGS, METHODS
from domain_adapt.modeling import Step
from domain_adapt.modeling.baselines import adversarial
from domain_adapt.modeling.i3net import copm, dcbr, rjca
from helpers import record, tiny_model

pytestmark = pytest.mark.usefixtures("storage")
I3NET_LOSSES = {
    *("loss_cls", "loss_box_reg", "loss_multi_label", "loss_image_adv"),
    *("loss_pixel_adv", "loss_pattern", "loss_prototypes", "loss_consistency"),
}


def batch(count=2):
    source = [record([[10, 10, 60, 70], [70, 20, 120, 60]], [0, 2]) for _ in range(count)]
    return {"source": source, "target": [record() for _ in range(count)]}


def _scaled(features, factor):
    return features.detach() + factor * (features - features.detach())


def favour_class_0(model):
    """An untrained detector sees no objects, and the terms that need some would be idle."""
    detector = model.detector
    with torch.no_grad():
        for name, bias in detector.model.head.cls_score.named_parameters():
            if name.endswith("bias"):
                bias.view(-1, 3 + detector.class_rows["head.cls_score"][1])[:, 0] += 6
    return model


@pytest.mark.parametrize(
    ("config", "images"), [("methods/i3net.yaml", 2), ("ssd300/i3net.yaml", 1)]
)
def test_every_i3net_loss_reaches_the_backbone(config, images):
    model = favour_class_0(tiny_model(config))
    losses = model(batch(images))
    assert losses.keys() == I3NET_LOSSES
    trunk = model.detector.model.backbone
    early = trunk.conv3_2.bias if "ssd" in config else next(model.detector.trunk_parameters())
    for name, loss in losses.items():
        (gradient,) = torch.autograd.grad(loss, early, retain_graph=True)
        assert 0 < gradient.norm() < math.inf, name


@pytest.mark.parametrize(
    ("opts", "moves_the_source"), [((), False), (("ADAPT.RJCA.DETACH_SOURCE", False), True)]
)
def test_the_sources_prototypes_stay_put_unless_asked(opts, moves_the_source):
    model = favour_class_0(tiny_model("methods/i3net.yaml", *opts))
    step = Step(model.detector, batch(), ["source", "target"], 1.0)
    maps = [step.features(domain, "p3") for domain in ("source", "target")]
    loss = model.terms.RJCA(step)["loss_prototypes"]
    source, target = torch.autograd.grad(loss, maps, materialize_grads=True)
    assert target.any()
    assert source.any() == moves_the_source


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("i3net", "loss_pixel_adv"),
        ("i3net", "loss_image_adv"),
        ("dann", "loss_image_adv"),
        ("swda", "loss_image_adv"),
        ("i3net-copm-adversarial", "loss_pattern"),
    ],
)
def test_reversal_turns_the_backbones_gradient_and_not_the_discriminators(
    method, name, monkeypatch
):
    inputs = batch()

    def gradients():
        model = tiny_model(f"methods/{method}.yaml")
        model(inputs)[name].backward()
        return {key: p.grad for key, p in model.named_parameters() if p.grad is not None}

    reversed_ = gradients()
    monkeypatch.setattr(
        adversarial._ReverseGradient, "apply", lambda features, factor: _scaled(features, factor)
    )
    plain = gradients()
    for part, sign in ("detector.", -1), ("terms.", 1):
        keys = [key for key in plain if key.startswith(part)]
        assert any(plain[key].any() for key in keys)
        for key in keys:
            torch.testing.assert_close(reversed_[key], sign * plain[key], rtol=1e-6, atol=0)


def test_eq_14_weighs_the_terms_as_released():
    model = favour_class_0(tiny_model("methods/i3net.yaml", "ADAPT.IMAGE.JOINT_NORM", False))
    inputs = batch()
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.eval()
    losses, terms = model(inputs), model.terms
    step = Step(model.detector, inputs, ["source", "target"], 1.0)

    def both(function):
        return [function(domain) for domain in ("source", "target")]

    def pattern(domain):
        scores = step.class_logits(domain, "p3").softmax(3).flatten(2)
        energy = step.features(domain, "p3").flatten(2).norm(dim=1) ** 2 * scores.norm(dim=2) ** 2
        return energy / energy.norm(dim=1, keepdim=True)

    def prototypes(level):
        return both(
            lambda d: rjca.batch_prototypes(step.features(d, level), step.class_logits(d, level))
        )

    logits = both(lambda d: terms.DCBR.classifier(step.features(d, "res4").mean((2, 3))))
    weights = dcbr.image_weights(logits[1].sigmoid(), terms.DCBR.counts.running, 0.5, 0.5)
    source, target = both(
        lambda d: terms.DCBR.adversary.discriminator(step.features(d, "res4")).sigmoid()
    )
    pixels = both(lambda d: terms.PixelAdversarial.discriminator(step.features(d, "res3")))
    predictions = [
        rjca.mean_predictions(step.class_logits("target", x), 2, "best") for x in ("p3", "p4")
    ]
    expected = {
        "loss_multi_label": F.binary_cross_entropy(
            logits[0].sigmoid(), torch.tensor([[1.0, 0, 1]] * 2)
        ),
        "loss_image_adv": -0.05 * source.log().mean()
        - 0.025 * (weights * (1 - target).log()).mean(),
        "loss_pixel_adv": 0.5 * adversarial.least_squares_loss(*pixels),
        "loss_pattern": copm.mse_distance(*both(pattern)),
        "loss_prototypes": sum(rjca.alignment_loss(*prototypes(level)) for level in ("p3", "p4")),
        "loss_consistency": 0.1 * rjca.prediction_consistency_loss(*predictions),
    }
    torch.testing.assert_close(
        {name: losses[name] for name in expected}, expected, rtol=1e-3, atol=0
    )


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
@pytest.mark.parametrize("empty", [False, True])
def test_every_method_has_finite_losses_and_gradients(method, empty):
    model = tiny_model(str(method))
    inputs = batch() | ({"source": [record(), record()]} if empty else {})
    total = sum(
        model(
            {view: inputs["target" if "target" in view else "source"] for view in model.views}
        ).values()
    )
    total.backward()
    assert total.isfinite()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_ssd_with_no_boxes_is_finite():
    model = tiny_model("ssd300/i3net-as-printed.yaml")
    losses = model({"source": [record()], "target": [record()]})
    sum(losses.values()).backward()
    assert losses["loss_cls"] == losses["loss_box_reg"] == 0
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_terms_that_trust_predictions_wait_for_the_start():
    model = tiny_model(
        "methods/i3net.yaml", "ADAPT.START", 0.3, "ADAPT.DCBR.FREEZE_CLASSIFIER", True
    )
    assert model(batch(), 0.2).keys() == I3NET_LOSSES - {"loss_prototypes", "loss_consistency"}
    assert "dcbr/weight_max" not in model.logged
    assert model(batch(), 0.3).keys() == I3NET_LOSSES - {"loss_multi_label"}
    assert model.logged["dcbr/weight_max"] > 1


class HostReads(TorchDispatchMode):
    """Lists the operations whose result, or its shape, a GPU would have to send to the host."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
        if func is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        if waits:
            self.found.append(func)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("config", ["methods/i3net.yaml", "methods/swda.yaml", "ssd300/i3net.yaml"])
def test_our_losses_read_nothing_back_to_the_host(config):
    model = tiny_model(config, "ADAPT.START", 0)
    inputs = {view: records[:1] for view, records in batch().items()}
    step = Step(model.detector, inputs, list(inputs), 1.0)
    with HostReads() as reads:
        for name, term in model.terms.items():
            if name != "Supervised" or "ssd" in config:  # RetinaNet's own loss is Detectron2's
                term(step)
    assert reads.found == []


def test_in_bf16_losses_and_scores_stay_in_fp32():
    model = favour_class_0(tiny_model("methods/i3net.yaml", "MODEL.PRECISION", "bf16"))
    inputs = batch()
    assert model.detector(inputs["source"]).features["p3"].dtype == torch.bfloat16
    losses = model(inputs)
    sum(losses.values()).backward()
    exact = favour_class_0(tiny_model("methods/i3net.yaml"))(inputs)
    torch.testing.assert_close(losses, exact, rtol=0.1, atol=0.02)
    assert model.eval()(inputs["target"])[0]["instances"].scores.dtype == torch.float32


@pytest.mark.parametrize("name", [file.name for file in sorted((CONFIGS / "ssd300").iterdir())])
def test_both_detectors_have_the_same_methods(name):
    def changes(folder, base):
        method, plain = (load_config(file).ADAPT for file in (f"{folder}/{name}", base))
        sections = {key: method[key] for key in method if isinstance(method[key], dict)}
        del sections["TRANSLATION"]  # the small translator has its own weights
        return method.TERMS, [
            (k, v) for s, node in sections.items() for k, v in node.items() if v != plain[s][k]
        ]

    assert changes("methods", "Base-RetinaNet-R18.yaml") == changes("ssd300", "Base-SSD300.yaml")
