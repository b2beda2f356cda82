"""DUNIT's training step. As in the paper, x is a source image and y is a target image.

One backward pass serves both sides of each game: the generators' losses see discriminators with
frozen weights, and the discriminators' losses see detached inputs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from ...backbones.timm_models import create_feature_network
from ...detectors import DenseDetector, Detector, Records
from ...terms import DOMAINS, Step, Term
from .discriminators import ContentDiscriminator, PixelPyramid, PretrainedPyramid
from .losses import gan_loss, instance_consistency_loss, mode_seeking_loss, style_kl
from .translator import Content, Translator

_CONTENT_GRADIENT_LIMIT = 5.0
_GRID_PERIOD = 100
_STYLES = ("encoded", "random")


def _signed_pixels(records: Records, device: torch.device) -> Tensor:
    images = torch.stack([record["image"] for record in records]).to(device)
    return (images / 127.5 - 1).contiguous(memory_format=torch.channels_last)


def _signed_colors(records: Records, device: torch.device) -> Tensor:
    means, spreads = torch.stack([record["colors"] for record in records]).unbind(1)
    return torch.stack([means / 127.5 - 1, spreads / 127.5], dim=1).to(device)


@contextmanager
def _frozen_weights(module: nn.Module) -> Iterator[None]:
    """What `module` computes inside passes gradient to its inputs alone."""
    module.requires_grad_(False)
    try:
        yield
    finally:
        module.requires_grad_(True)


def _sample(mean: Tensor, log_variance: Tensor) -> Tensor:
    return mean + torch.randn_like(mean) * (log_variance / 2).exp()


def _l1(*pairs: tuple[Tensor, Tensor]) -> Tensor:
    return torch.stack([F.l1_loss(*pair) for pair in pairs]).sum()


class Translation(Term):
    """Trains a translator between the domains, together with the detector."""

    needs_features = False
    needs_colors = True

    @configurable
    def __init__(
        self,
        *,
        translator: Translator,
        pyramid: PixelPyramid | PretrainedPyramid,
        width: int,
        weights: dict[str, float],
        rgb: bool,
    ) -> None:
        super().__init__()
        self.translator = translator
        self.pyramid = pyramid
        kinds = [f"{domain}_{style}" for domain in DOMAINS for style in _STYLES]
        self.discriminator = nn.ModuleDict({kind: pyramid.discriminator(width) for kind in kinds})
        self.discriminator["content"] = ContentDiscriminator(width, 3 if translator.retouch else 7)
        self.weights = weights
        self.rgb = rgb
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        weights = {name.lower(): weight for name, weight in cfg.ADAPT.TRANSLATION.items()}
        if not isinstance(detector, DenseDetector):
            weights["instance_consistency"] = 0.0  # it pairs detections by their anchors
        options, rgb = cfg.MODEL.DUNIT, cfg.INPUT.FORMAT == "RGB"
        pyramid: PixelPyramid | PretrainedPyramid = PixelPyramid()
        if options.CRITIC:
            folder = cfg.MODEL.TIMM.FOLDER if options.CRITIC == cfg.MODEL.TIMM.NAME else None
            network = create_feature_network(
                options.CRITIC, pretrained=True, folder=folder, out_indices=(1, 2, 3)
            )
            pyramid = PretrainedPyramid(network, rgb)
        return {
            "translator": Translator(cfg),
            "pyramid": pyramid,
            "width": cfg.MODEL.DUNIT.WIDTH,
            "weights": weights,
            "rgb": rgb,
        }

    def before_update(self) -> None:
        nn.utils.clip_grad_norm_(
            self.discriminator["content"].parameters(), _CONTENT_GRADIENT_LIMIT
        )

    def forward(self, step: Step) -> dict[str, Tensor]:
        device = step.detector.model.device
        x, y = (_signed_pixels(step.records[domain], device) for domain in DOMAINS)
        boxes = [record["instances"].gt_boxes.tensor for record in step.records["source"]]
        colors = [_signed_colors(step.records[domain], device) for domain in DOMAINS]
        for own, domain in zip(colors, DOMAINS, strict=True):
            self.translator.observe(own, domain)
        with step.detector.fast_math():  # every network here hands its result over in fp32
            losses, x_as_y = self._translation_losses(x, y, boxes, *colors)
        losses |= self._detection_losses(step, x_as_y)
        return {f"loss_{name}": self.weights.get(name, 1.0) * loss for name, loss in losses.items()}

    def _translation_losses(
        self, x: Tensor, y: Tensor, boxes: list[Tensor], colors_x: Tensor, colors_y: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        net = self.translator
        content_x = net.encode(x, "source", boxes, colors_x)
        content_y = net.encode(y, "target", None, colors_y)
        posterior_x, posterior_y = net.encode_style(x, "source"), net.encode_style(y, "target")
        style_x, style_y = _sample(*posterior_x), _sample(*posterior_y)
        noise = torch.randn_like(style_x)

        x_as_x, y_as_x, random_x = net.generate(
            [content_x, content_y, content_y], [style_x, style_x, noise], "source"
        )
        # The random style gets no instances, so the global path must be right on its own. If it
        # saw only the objects left over, it would learn to draw those as some other kind.
        bare_x = Content(content_x.maps, content_x.image)
        y_as_y, x_as_y, random_y = net.generate(
            [content_y, content_x, bare_x], [style_y, style_y, noise], "target"
        )
        # The cross cycle: swapping the translations' styles once more must give x and y back.
        style_x_again = _sample(*net.encode_style(y_as_x, "source"))
        style_y_again = _sample(*net.encode_style(x_as_y, "target"))
        content_x_again = net.encode(x_as_y, "target", boxes, colors_y)
        content_y_again = net.encode(y_as_x, "source", None, colors_x)
        (x_again,) = net.generate([content_x_again], [style_x_again], "source")
        (y_again,) = net.generate([content_y_again], [style_y_again], "target")

        with _frozen_weights(net.style_encoders):
            noise_again = [
                net.encode_style(*each)[0] for each in ((random_x, "source"), (random_y, "target"))
            ]
        contents = content_x.maps, content_y.maps
        losses = {
            "reconstruction": _l1((x_as_x, x), (y_as_y, y)),
            "cross_cycle": _l1((x_again, x), (y_again, y)),
            "style_kl": style_kl(*posterior_x) + style_kl(*posterior_y),
            "content_norm": torch.stack([maps.float().square().mean() for maps in contents]).sum(),
            "latent_regression": _l1(*((guess, noise) for guess in noise_again)),
        }
        games = {"source": (x, y_as_x, random_x), "target": (y, x_as_y, random_y)}
        losses |= self._adversarial_losses(games, contents)
        if self.weights["mode_seeking"]:
            other = torch.randn_like(noise)
            (other_x,) = net.generate([content_y], [other], "source")
            (other_y,) = net.generate([bare_x], [other], "target")
            pairs = (random_x, other_x), (random_y, other_y)
            losses["mode_seeking"] = torch.stack(
                [mode_seeking_loss(pair, (noise, other)) for pair in pairs]
            ).sum()
        self._show([[x, x_as_y, random_y, x_as_x, x_again], [y, y_as_x, random_x, y_as_y, y_again]])
        return losses, x_as_y

    def _adversarial_losses(
        self, images: dict[str, tuple[Tensor, Tensor, Tensor]], contents: tuple[Tensor, Tensor]
    ) -> dict[str, Tensor]:
        """`images` holds each domain's real ones, and those made in encoded and random styles."""
        judges, games = self.discriminator, {}
        for domain, (real, *made) in images.items():
            seen = self.pyramid(real)
            fakes = zip(*(level.chunk(2) for level in self.pyramid(torch.cat(made))), strict=True)
            for style, fake in zip(_STYLES, fakes, strict=True):
                games[f"{domain}_{style}"] = seen, list(fake)
        with _frozen_weights(judges):
            parts = {
                "gan": [gan_loss(judges[name](fake), 1) for name, (_, fake) in games.items()],
                "content_gan": [gan_loss(judges["content"]([maps]), 0.5) for maps in contents],
            }
        games["content"] = [contents[0]], [contents[1]]
        parts["discriminators"] = []
        for name, (real_maps, fake_maps) in games.items():
            together = [torch.cat(pair).detach() for pair in zip(real_maps, fake_maps, strict=True)]
            sides = zip(*(level.chunk(2) for level in judges[name](together)), strict=True)
            parts["discriminators"] += map(gan_loss, sides, (1, 0))
        return {name: torch.stack(terms).sum() for name, terms in parts.items()}

    def _detection_losses(self, step: Step, x_as_y: Tensor) -> dict[str, Tensor]:
        """The translation must show the detector the objects of x, in the same places."""
        detector, losses = step.detector, {}
        if not (self.weights["detection"] or self.weights["instance_consistency"]):
            return {}
        outputs = detector.forward_pixels(127.5 * (x_as_y + 1))
        errors = detector.losses(outputs, step.records["source"], pseudo=True)
        losses["detection"] = torch.stack(list(errors.values())).sum()
        if self.weights["instance_consistency"] and isinstance(detector, DenseDetector):
            sides = (detector.anchor_boxes(each) for each in (step.outputs["source"], outputs))
            losses["instance_consistency"] = instance_consistency_loss(*sides)
        return losses

    def _show(self, rows: list[list[Tensor]]) -> None:
        storage = get_event_storage()
        if storage.iter % _GRID_PERIOD == 0 and comm.is_main_process():
            grid = torch.cat(
                [torch.cat([images[0] for images in row], dim=2) for row in rows], dim=1
            )
            name = "real, translated, with a random style, reconstructed, cycled"
            storage.put_image(name, (grid if self.rgb else grid.flip(0)).detach().cpu() / 2 + 0.5)
