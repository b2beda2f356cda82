import math
from itertools import product
from statistics import mean

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Normal, kl_divergence

from domain_adapt.modeling.translation import TRANSLATIONS, Style, losses
from domain_adapt.modeling.translation.instances import choose_instances, crop, paste
from domain_adapt.modeling.translation.networks import AdaptiveBlocks, InstanceNorm, PixelNorm
from domain_adapt.modeling.translation.retouching import color_moments
from helpers import record, tiny_model

pytestmark = pytest.mark.usefixtures("storage")
JOINT = ["MODEL.META_ARCHITECTURE", "JointTranslation"]


def batch(boxes=((10, 10, 60, 60), (40, 20, 64, 64))):
    source = [record(boxes, [0] * len(boxes), size=(64, 64)), record(size=(64, 64))]
    return {"source": source, "target": [record(size=(64, 64)) for _ in source]}


def test_paste_inverts_crop():
    maps = torch.rand(2, 3, 20, 24)
    whole_cells = torch.tensor([[0.0, 4, 2, 12, 10], [1, 16, 12, 24, 20]])
    pasted = paste(torch.zeros_like(maps), crop(maps, whole_cells, 8), whole_cells, stride=1)
    torch.testing.assert_close(pasted[0, :, 2:10, 4:12], maps[0, :, 2:10, 4:12])
    torch.testing.assert_close(pasted[1, :, 12:, 16:], maps[1, :, 12:, 16:])


def test_paste_inverts_crop_at_any_position_and_stride():
    y, x = torch.meshgrid(torch.arange(80.0), torch.arange(96.0), indexing="ij")
    image, instances = torch.stack([x, y])[None], torch.tensor([[0, 10.3, 21.7, 71.2, 60.1]])
    maps = F.avg_pool2d(image, 4)
    pasted = paste(torch.zeros_like(maps), crop(image, instances, 32), instances, stride=4)
    torch.testing.assert_close(pasted[..., 6:15, 3:17], maps[..., 6:15, 3:17])


@pytest.mark.parametrize("seed", range(5))
def test_each_cell_belongs_to_the_smallest_box_on_it_or_stays_as_it_was(seed):
    torch.manual_seed(seed)
    corners = 60 * torch.rand(3, 5, 2) - 12  # some cross the border
    boxes = list(torch.cat([corners, corners + 30 * torch.rand(3, 5, 2)], dim=2))
    boxes[1] = boxes[1][:0]
    instances = choose_instances(boxes, most=4, least_side=4)
    assert all((instances[:, 0] == index).sum() <= 4 for index in range(3))
    maps, patches = (
        torch.rand(3, 1, 10, 12),
        torch.arange(1.0, 1 + len(instances))[:, None, None, None],
    )
    pasted = paste(maps, patches.expand(-1, 1, 3, 3), instances, stride=4)
    for n, y, x in product(range(3), range(10), range(12)):
        over = [
            ((x2 - x1) * (y2 - y1), index + 1)
            for index, (image, x1, y1, x2, y2) in enumerate(instances.tolist())
            if image == n and x1 <= 4 * x + 2 < x2 and y1 <= 4 * y + 2 < y2
        ]
        if over:
            assert pasted[n, 0, y, x].item() == pytest.approx(min(over)[1], abs=1e-4)
        else:
            assert pasted[n, 0, y, x] == maps[n, 0, y, x]


def test_eq_1_instance_consistency():
    real, translated = ((torch.rand(2, 9, 4).double(), torch.rand(2, 9)) for _ in range(2))
    distances = []
    for n, i in product(range(2), range(9)):
        if real[1][n, i] > 0.5 and translated[1][n, i] > 0.5:
            (x1, y1, x2, y2), (u1, v1, u2, v2) = (
                real[0][n, i].tolist(),
                translated[0][n, i].tolist(),
            )
            distances.append((abs(x1 - u1) + abs(y1 - v1)) + (abs(x2 - u2) + abs(y2 - v2)))
    assert losses.instance_consistency_loss(real, translated).item() == pytest.approx(
        mean(distances)
    )
    assert losses.instance_consistency_loss(real, (translated[0], torch.zeros(2, 9))) == 0


def test_drits_losses():
    logits = [torch.randn(2, 3).double(), torch.randn(1).double()]
    for label in 0, 0.5, 1:
        scores = [scale.sigmoid().flatten().tolist() for scale in logits]
        expected = sum(
            mean(-label * math.log(p) - (1 - label) * math.log(1 - p) for p in s) for s in scores
        )
        assert losses.gan_loss(logits, label).item() == pytest.approx(expected)

    centre, log_variance = torch.randn(2, 3, 8).double()
    expected = kl_divergence(Normal(centre, (log_variance / 2).exp()), Normal(0, 1)).sum() / 3
    torch.testing.assert_close(losses.style_kl(centre, log_variance), expected)

    images, styles = (
        (torch.zeros(4), torch.full((4,), 0.5)),
        (torch.zeros(2), torch.full((2,), 2.0)),
    )
    assert losses.mode_seeking_loss(images, styles).item() == pytest.approx(4, rel=1e-3)


def test_the_other_translators_losses():
    logits = [torch.randn(2, 3).double(), torch.randn(1).double()]
    for label in 0, 1:
        scores = [(scale + 0.5).flatten().tolist() for scale in logits]
        expected = sum(mean((score - label) ** 2 for score in own) for own in scores)
        assert losses.least_squares_gan_loss(logits, label).item() == pytest.approx(expected)
    code = torch.randn(2, 3, 4, 4)
    expected = 2 * kl_divergence(Normal(code, 1), Normal(0, 1)).mean()
    torch.testing.assert_close(losses.content_kl(code), expected)


def drawing(method):
    """A model's losses, its batch as x and y, and its way from images to a domain."""
    opts = [f"ADAPT.TRANSLATION.{key}" for key in ("RECONSTRUCTION", "CROSS_CYCLE", "IDENTITY")]
    plain = ["MODEL.DUNIT.RETOUCH", False, *(word for key in opts for word in (key, 1))]
    model, inputs = tiny_model(f"methods/{method}.yaml", *JOINT, *plain), batch()
    net = model.translator.eval()

    def draw(images, start, end, code=None):
        style = Style(torch.zeros(2, 8) if code is None else code, torch.zeros(2, 2, 3))
        return net.generate([net.encode(images, start)], [style], end)[0]

    x, y = (torch.stack([own["image"] for own in inputs[view]]) / 127.5 - 1 for view in inputs)
    torch.manual_seed(0)
    return model(inputs), x, y, draw, model


def l1(first, second):
    return (first - second).abs().mean()


@pytest.mark.parametrize("method", ["cyclegan", "unit"])
def test_cyclegans_and_units_equations(method):
    found, x, y, draw, model = drawing(method)
    s, t, term = "source", "target", model.terms.Translation
    expected = {
        "cross_cycle": l1(draw(draw(x, s, t), t, s), x) + l1(draw(draw(y, t, s), s, t), y),
        "gan": 0,
        "discriminators": 0,
    }
    if method == "cyclegan":
        expected["identity"] = l1(draw(y, s, t), y) + l1(draw(x, t, s), x)
    else:
        expected["reconstruction"] = l1(draw(x, s, s), x) + l1(draw(y, t, t), y)
    for domain, real, fake in (s, x, draw(y, t, s)), (t, y, draw(x, s, t)):
        scores = (term.discriminator[f"{domain}_fake"](term.pyramid(own)) for own in (real, fake))
        for of_real, of_fake in zip(*scores, strict=True):
            of_real, of_fake = of_real + 0.5, of_fake + 0.5
            expected["gan"] += ((of_fake - 1) ** 2).mean()
            expected["discriminators"] += ((of_real - 1) ** 2).mean() + (of_fake**2).mean()
    found = {name: found[f"loss_{name}"] for name in expected}
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=0)


def test_munits_equations():
    found, x, y, draw, model = drawing("munit")
    net, codes = model.translator, torch.randn(2, 2, 8, generator=torch.manual_seed(0))
    expected = dict.fromkeys(["reconstruction", "content_regression", "latent_regression"], 0)
    for real, start, end, code in (
        (x, "source", "target", codes[1]),
        (y, "target", "source", codes[0]),
    ):
        fake, own = draw(real, start, end, code), net.encode_style(real, start, None)[0]
        expected["reconstruction"] += l1(draw(real, start, start, own), real)
        expected["content_regression"] += l1(
            net.encode(fake, end).maps, net.encode(real, start).maps
        )
        expected["latent_regression"] += l1(net.encode_style(fake, end, None)[0], code)
    found = {name: found[f"loss_{name}"] for name in expected}
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=0)


def test_adaptive_norm_gives_each_channel_the_styles_mean():
    blocks, maps, style = (
        AdaptiveBlocks(4, 1, InstanceNorm),
        torch.randn(2, 4, 9, 9),
        torch.randn(2, 8),
    )
    gain, offset = blocks.from_style(style).view(2, 2, 2, 4)[:, 1].unbind(1)
    added = blocks(maps, style) - maps
    torch.testing.assert_close(added.mean(dim=(2, 3)), offset)
    spread = added.std(dim=(2, 3), correction=0)
    torch.testing.assert_close(spread, (1 + gain).abs(), rtol=0.01, atol=0)


def test_init_adds_objects_that_are_drawn_in_whole_images_styles():
    whole, (with_objects, *_, model) = drawing("munit")[0], drawing("init")
    assert with_objects["loss_reconstruction"] > 1.5 * whole["loss_reconstruction"]
    with_objects["loss_gan"].backward()
    for part in model.terms.Translation.for_objects.decoders, model.translator.style_encoders:
        assert any(p.grad is not None and p.grad.any() for p in part.parameters())


@pytest.mark.parametrize("name", TRANSLATIONS)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_each_side_of_each_game_trains_its_own_networks(name, precision):
    opts = ["ADAPT.TRANSLATOR", name, "MODEL.PRECISION", precision]
    model = tiny_model("methods/dunit.yaml", *JOINT, *opts)
    found = model(batch())
    assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in found.values())
    names, weights = zip(*model.terms.named_parameters(), strict=True)
    for loss, judges in ("loss_gan", False), ("loss_discriminators", True):
        gradients = torch.autograd.grad(found[loss], weights, retain_graph=True, allow_unused=True)
        reached = [
            own for own, gradient in zip(names, gradients, strict=True) if gradient is not None
        ]
        assert {"discriminator" in own for own in reached} == {judges}


def test_a_random_style_has_the_colours_of_a_real_image():
    net, seen = tiny_model("methods/dunit.yaml", *JOINT).translator, torch.rand(3, 1, 2, 3)
    for colors in seen:
        net.observe(colors, "target")
    rng = np.random.default_rng(0)
    drawn = torch.stack([net.random_style(rng, "target").colors for _ in range(30)])
    assert torch.equal(drawn.unique(dim=0), seen.unique(dim=0))


def test_instance_norm_is_pytorchs():
    maps = torch.randn(2, 3, 5, 4)
    torch.testing.assert_close(InstanceNorm()(maps), F.instance_norm(maps))
    centred = maps - maps.mean(dim=1, keepdim=True)
    expected = centred / (centred.square().mean(dim=1, keepdim=True) + 1e-5).sqrt()
    torch.testing.assert_close(PixelNorm()(maps), expected)


@pytest.mark.parametrize("real_colors", [True, False])
def test_an_untrained_retoucher_keeps_the_image_and_matches_the_colours(real_colors):
    opts = ["MODEL.DUNIT.REAL_COLORS", real_colors]
    net = tiny_model("methods/dunit.yaml", *JOINT, *opts).translator.eval()
    x, y = torch.rand(4, 3, 32, 32) - 0.5, torch.rand(4, 3, 32, 32) / 2 + 0.4
    for domain, images in ("source", x), ("target", y):
        for part in images.chunk(2):
            net.observe(color_moments(part), domain)
    (result,) = net.generate(
        [net.encode(x, "source")], [Style(torch.zeros(4, 8), color_moments(y))], "target"
    )
    assert (result - ((x + 0.5) / 2 + 0.4)).abs().max() < 0.05


@pytest.mark.parametrize("retouch", [True, False])
def test_generating_together_equals_generating_apart(retouch):
    net = tiny_model("methods/dunit.yaml", *JOINT, "MODEL.DUNIT.RETOUCH", retouch).translator.eval()
    images, boxes = torch.rand(2, 3, 32, 32), [torch.zeros(0, 4), torch.tensor([[4.0, 4, 28, 20]])]
    for domain in "source", "target":
        net.observe(color_moments(images), domain)
    bare, boxed = net.encode(images, "target"), net.encode(images, "source", boxes)
    contents, styles = (
        [bare, boxed, boxed],
        [Style(x, color_moments(images)) for x in torch.randn(3, 2, 8)],
    )
    apart = [net.generate([c], [s], "target")[0] for c, s in zip(contents, styles, strict=True)]
    torch.testing.assert_close(net.generate(contents, styles, "target"), apart, atol=1e-4, rtol=0)


def test_a_whole_image_gets_instances_as_densely_as_a_training_crop():
    opts = ["INPUT.TRAIN_SIZE", (64, 64), "MODEL.DUNIT.MAX_INSTANCES", 2]
    net = tiny_model("methods/dunit.yaml", *JOINT, *opts).translator.eval()
    boxes = [torch.tensor([[0.0, 0, 20, 20]] * 30)]
    contents = (net.encode(torch.rand(1, 3, side, side), "source", boxes) for side in (32, 64, 128))
    assert [len(content.instances) for content in contents] == [2, 2, 8]


def test_the_critic_passes_gradient_to_the_generator_and_never_learns():
    model = tiny_model("methods/dunit.yaml", *JOINT, "MODEL.DUNIT.CRITIC", "resnet18.tv_in1k")
    critic = model.terms.Translation.pyramid
    before = {key: value.clone() for key, value in critic.state_dict().items()}
    model(batch())["loss_gan"].backward()
    assert all(p.grad.any() for p in model.translator.decoders.parameters())
    assert all(p.grad is None for p in critic.parameters())
    torch.testing.assert_close(critic.state_dict(), before)


@pytest.mark.parametrize(
    ("name", "reached", "spared"),
    [
        ("gan", ["decoders", "instance_encoder", "style_encoders"], ["discriminator"]),
        ("content_gan", ["content_encoders"], ["discriminator", "decoders"]),
        (
            "discriminators",
            ["discriminator.content", "discriminator.target_random"],
            ["translator"],
        ),
        (
            "cross_cycle",
            ["instance_encoder", "instance_stylers.source", "instance_stylers.target"],
            [],
        ),
        ("reconstruction", ["instance_encoder", "decoders"], ["instance_stylers.target"]),
        ("latent_regression", ["decoders"], ["style_encoders"]),
        ("mode_seeking", ["decoders"], ["style_encoders"]),
        ("detection", ["decoders.target", "detector"], ["decoders.source"]),
        ("instance_consistency", ["decoders.target", "instance_encoder"], ["decoders.source"]),
    ],
)
@pytest.mark.parametrize("retouch", [True, False])
def test_each_loss_trains_its_own_networks(name, reached, spared, retouch):
    opts = [*JOINT, "MODEL.DUNIT.RETOUCH", retouch, "ADAPT.TRANSLATION.MODE_SEEKING", 1]
    model = tiny_model("methods/dunit.yaml", *opts)
    model.detector.model.head.cls_score.bias.data.fill_(3)  # so that anchors count as positive
    model(batch())[f"loss_{name}"].backward()
    trained = [key for key, p in model.named_parameters() if p.grad is not None and p.grad.any()]
    assert [part for part in reached + spared if any(part in key for key in trained)] == reached


@pytest.mark.parametrize("real_colors", [True, False])
def test_with_real_colors_a_styles_brightness_is_no_diversity(real_colors):
    model = tiny_model("methods/dunit.yaml", *JOINT, "MODEL.DUNIT.REAL_COLORS", real_colors)
    model(batch())["loss_mode_seeking"].backward()
    tone = model.translator.decoders["target"].to_tone.weight.grad
    for_gain, for_offset = (own.norm() for own in tone.chunk(2))
    assert (for_offset < 1e-3 * for_gain) == real_colors


@pytest.mark.parametrize("config", ["Base-RetinaNet-R18.yaml", "Base-FasterRCNN-R18.yaml"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_no_boxes_give_finite_losses_and_gradients(config, precision):
    model = tiny_model(config, *JOINT, "MODEL.PRECISION", precision)
    found = model(batch(boxes=()))
    sum(found.values()).backward()
    assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in found.values())
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
    assert ("loss_instance_consistency" in found) == ("Retina" in config)
