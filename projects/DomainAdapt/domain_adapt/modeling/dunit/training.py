"""DUNIT's training step. As in the paper, x is a source image and y is a target image.

One backward pass serves both sides of each game: the generators' losses see discriminators with
frozen weights, and the discriminators' losses see detached inputs.
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from ..detectors import DenseDetector, Detector, Records
from ..terms.base import DOMAINS, Step, Term
from .losses import gan_loss, instance_consistency_loss, mode_seeking_loss, style_kl
from .networks import ContentDiscriminator, ImageDiscriminator
from .translator import Translator

_CONTENT_GRADIENT_LIMIT = 5.0
_GRID_PERIOD = 100


def _signed_pixels(records: Records, device: torch.device) -> Tensor:
    images = torch.stack([record["image"] for record in records]).to(device)
    return (images / 127.5 - 1).contiguous(memory_format=torch.channels_last)


def _frozen(module: nn.Module, inputs: Tensor) -> Any:
    weights = {name: parameter.detach() for name, parameter in module.named_parameters()}
    return torch.func.functional_call(module, weights, inputs)


def _sample(mean: Tensor, log_variance: Tensor) -> Tensor:
    return mean + torch.randn_like(mean) * (log_variance / 2).exp()


def _l1(*pairs: tuple[Tensor, Tensor]) -> Tensor:
    return torch.stack([F.l1_loss(*pair) for pair in pairs]).sum()


class Translation(Term):
    """Trains a translator between the domains, together with the detector."""

    needs_features = False

    @configurable
    def __init__(
        self, *, translator: Translator, width: int, weights: dict[str, float], rgb: bool
    ) -> None:
        super().__init__()
        self.translator = translator
        kinds = [f"{domain}_{style}" for domain in DOMAINS for style in ("encoded", "random")]
        self.discriminator = nn.ModuleDict({kind: ImageDiscriminator(width) for kind in kinds})
        self.discriminator["content"] = ContentDiscriminator(width)
        self.weights = weights
        self.rgb = rgb
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        weights = {name.lower(): weight for name, weight in cfg.ADAPT.TRANSLATION.items()}
        if not isinstance(detector, DenseDetector):
            weights["instance_consistency"] = 0.0  # it pairs detections by their anchors
        return {
            "translator": Translator(cfg),
            "width": cfg.MODEL.DUNIT.WIDTH,
            "weights": weights,
            "rgb": cfg.INPUT.FORMAT == "RGB",
        }

    def before_update(self) -> None:
        nn.utils.clip_grad_norm_(
            self.discriminator["content"].parameters(), _CONTENT_GRADIENT_LIMIT
        )

    def forward(self, step: Step) -> dict[str, Tensor]:
        device = step.detector.model.device
        x, y = (_signed_pixels(step.records[domain], device) for domain in DOMAINS)
        boxes = [
            record["instances"].gt_boxes.tensor.to(device) for record in step.records["source"]
        ]
        with step.detector.fast_math():  # every network here hands its result over in fp32
            losses, x_as_y = self._translation_losses(x, y, boxes)
        losses |= self._detection_losses(step, x_as_y)
        return {f"loss_{name}": self.weights.get(name, 1.0) * loss for name, loss in losses.items()}

    def _translation_losses(
        self, x: Tensor, y: Tensor, boxes: list[Tensor]
    ) -> tuple[dict[str, Tensor], Tensor]:
        net = self.translator
        content_x, content_y = net.encode(x, "source", boxes), net.encode(y, "target")
        posterior_x, posterior_y = net.encode_style(x, "source"), net.encode_style(y, "target")
        style_x, style_y = _sample(*posterior_x), _sample(*posterior_y)
        noise = torch.randn_like(style_x)

        x_as_x, y_as_x, random_x = (
            net.generate(content, style, "source")
            for content, style in [(content_x, style_x), (content_y, style_x), (content_y, noise)]
        )
        y_as_y, x_as_y, random_y = (
            net.generate(content, style, "target")
            for content, style in [(content_y, style_y), (content_x, style_y), (content_x, noise)]
        )
        # The cross cycle: swapping the translations' styles once more must give x and y back.
        style_x_again = _sample(*net.encode_style(y_as_x, "source"))
        style_y_again = _sample(*net.encode_style(x_as_y, "target"))
        x_again = net.generate(net.encode(x_as_y, "target", boxes), style_x_again, "source")
        y_again = net.generate(net.encode(y_as_x, "source"), style_y_again, "target")

        random = {"source": random_x, "target": random_y}
        noise_again = [
            _frozen(net.style_encoders[d], random[d]).float().chunk(2, 1)[0] for d in DOMAINS
        ]
        contents = content_x.maps, content_y.maps
        losses = {
            "reconstruction": _l1((x_as_x, x), (y_as_y, y)),
            "cross_cycle": _l1((x_again, x), (y_again, y)),
            "style_kl": style_kl(*posterior_x) + style_kl(*posterior_y),
            "content_norm": torch.stack([maps.float().square().mean() for maps in contents]).sum(),
            "latent_regression": _l1(*((guess, noise) for guess in noise_again)),
        }
        games = {
            "source_encoded": (x, y_as_x),
            "source_random": (x, random_x),
            "target_encoded": (y, x_as_y),
            "target_random": (y, random_y),
        }
        losses |= self._adversarial_losses(games, contents)
        if self.weights["mode_seeking"]:
            other = torch.randn_like(noise)
            losses["mode_seeking"] = mode_seeking_loss(
                (random_x, net.generate(content_y, other, "source")), (noise, other)
            ) + mode_seeking_loss(
                (random_y, net.generate(content_x, other, "target")), (noise, other)
            )
        self._show([[x, x_as_y, random_y, x_as_x, x_again], [y, y_as_x, random_x, y_as_y, y_again]])
        return losses, x_as_y

    def _adversarial_losses(
        self, games: dict[str, tuple[Tensor, Tensor]], contents: tuple[Tensor, Tensor]
    ) -> dict[str, Tensor]:
        """`games` holds real and generated images, by the name of their discriminator."""
        judges, judged = self.discriminator, games | {"content": contents}
        parts = {
            "gan": [gan_loss(_frozen(judges[name], fake), 1) for name, (_, fake) in games.items()],
            "content_gan": [gan_loss(_frozen(judges["content"], maps), 0.5) for maps in contents],
            "discriminators": [
                gan_loss(judges[name](inputs.detach()), label)
                for name, pair in judged.items()
                for inputs, label in zip(pair, (1, 0), strict=True)
            ],
        }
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
