"""What the training steps of all translators share. As in the papers, x is a source image and y is
a target image.

One backward pass serves both sides of each game: the generators' losses see discriminators with
frozen weights, and the discriminators' losses see detached inputs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from ..detectors import Detector, Records
from ..terms import DOMAINS, Step, Term
from .discriminators import build_pyramid
from .losses import least_squares_gan_loss
from .networks import STYLE_SIZE
from .translator import Content, Style, Translator

_GRID_PERIOD = 100
Losses = dict[str, Tensor]
Games = dict[str, tuple[list[Tensor], list[Tensor]]]  # by discriminator: real maps and fake ones


class Real(NamedTuple):
    """One domain's batch."""

    domain: str
    images: Tensor
    colors: Tensor  # the `color_moments` of the whole images that they were cropped from

    def style(self, code: Tensor | None = None) -> Style:
        blank = self.images.new_zeros(len(self.images), STYLE_SIZE)
        return Style(blank if code is None else code, self.colors)

    def content(self, net: Translator, images: Tensor | None = None) -> Content:
        """Of these images, or of others that were drawn to be like them."""
        return net.encode(self.images if images is None else images, self.domain, None, self.colors)

    def posterior(self, net: Translator, images: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return net.encode_style(self.images if images is None else images, self.domain, self.colors)


def _real(domain: str, records: Records, device: torch.device) -> Real:
    images = torch.stack([record["image"] for record in records]).to(device)
    means, spreads = torch.stack([record["colors"] for record in records]).unbind(1)
    return Real(
        domain,
        (images / 127.5 - 1).contiguous(memory_format=torch.channels_last),
        torch.stack([means / 127.5 - 1, spreads / 127.5], dim=1).to(device),
    )


@contextmanager
def frozen_weights(module: nn.Module) -> Iterator[None]:
    """What `module` computes inside passes gradient to its inputs alone."""
    module.requires_grad_(False)
    try:
        yield
    finally:
        module.requires_grad_(True)


class Translation(Term):
    """Trains a translator between the domains. A subclass has one paper's losses."""

    needs_features = False
    needs_colors = True
    network: ClassVar[type[Translator]]
    fakes: ClassVar[tuple[str, ...]] = ("fake",)  # each kind has a discriminator in each domain
    gan_loss = staticmethod(least_squares_gan_loss)

    def __init__(self, cfg: CfgNode, detector: Detector) -> None:
        super().__init__()
        self.translator = self.network(cfg)
        self.pyramid = build_pyramid(cfg)
        kinds = [f"{domain}_{kind}" for domain in DOMAINS for kind in self.fakes]
        width = cfg.MODEL.DUNIT.WIDTH
        self.discriminator = nn.ModuleDict(
            {own: self.pyramid.discriminator(width) for own in kinds}
        )
        self.weights = {name.lower(): weight for name, weight in cfg.ADAPT.TRANSLATION.items()}
        self.rgb = cfg.INPUT.FORMAT == "RGB"
        self.log_name = ""  # where a step trains several
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, step: Step) -> Losses:
        x, y = (_real(own, step.records[own], step.detector.model.device) for own in DOMAINS)
        for real in x, y:
            self.translator.observe(real.colors, real.domain)
        losses = self.losses(step, x, y)
        return {f"loss_{name}": self.weights.get(name, 1.0) * loss for name, loss in losses.items()}

    def losses(self, step: Step, x: Real, y: Real) -> Losses:
        """Unweighted. Every network hands its result over in fp32."""
        raise NotImplementedError

    def games(self, real: Real, *made: Tensor) -> Games:
        """`made` holds one batch for each kind in `fakes`."""
        seen, levels = self.pyramid(real.images), self.pyramid(torch.cat(made))
        by_kind = zip(*(level.chunk(len(made)) for level in levels), strict=True)
        kinds = zip(self.fakes, by_kind, strict=True)
        return {f"{real.domain}_{kind}": (seen, list(fake)) for kind, fake in kinds}

    def generators_loss(self, games: Games) -> Tensor:
        with frozen_weights(self.discriminator):
            logits = [self.discriminator[name](fake) for name, (_, fake) in games.items()]
        return torch.stack([self.gan_loss(own, 1) for own in logits]).sum()

    def discriminators_loss(self, step: Step, games: Games) -> Tensor:
        losses = []
        for name, maps in games.items():
            together = [torch.cat(pair).detach() for pair in zip(*maps, strict=True)]
            real, fake = zip(*(x.chunk(2) for x in self.discriminator[name](together)), strict=True)
            losses += [self.gan_loss(real, 1), self.gan_loss(fake, 0)]
            sides = (torch.cat([level.flatten() for level in side]) for side in (real, fake))
            step.log_accuracy(self.log_name + name, *sides)
        return torch.stack(losses).sum()

    def adversarial_losses(self, step: Step, games: Games) -> Losses:
        return {
            "gan": self.generators_loss(games),
            "discriminators": self.discriminators_loss(step, games),
        }

    def show(self, caption: str, *rows: list[Tensor]) -> None:
        """Sends each batch's first image to TensorBoard."""
        storage = get_event_storage()
        if storage.iter % _GRID_PERIOD == 0 and comm.is_main_process():
            grid = torch.cat([torch.cat([own[0] for own in row], dim=2) for row in rows], dim=1)
            grid = (grid if self.rgb else grid.flip(0)).detach().cpu() / 2 + 0.5
            storage.put_image(self.log_name + caption, grid.clamp(0, 1))
