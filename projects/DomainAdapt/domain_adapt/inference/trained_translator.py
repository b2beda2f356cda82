"""A trained translator at work on whole images."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from PIL import Image, ImageChops
from torch import Tensor, nn

from ..checkpoint.building import build_model
from ..checkpoint.weights import Weights
from ..config.io import default_config, derive
from ..data.augmentation import inference_scale
from ..data.image_set import ImageSet
from ..errors import InputError
from ..modeling import Detector
from ..modeling.translation import TRANSLATIONS, Style, Translator
from ..modeling.translation.networks import STRIDE
from ..modeling.translation.retouching import color_moments
from ..modeling.translation.shifters import CONSTRAINTS
from ..plugins import look_up
from .translators import TRANSLATOR_REGISTRY, ImageTranslator

_LEAST_SIDE = 32  # the style encoder halves four times, and then reflects
_INSTANCE_SCORE = 0.3


@dataclass
class TrainedTranslator:
    """The networks run at the detector's test size. The change that they make is then enlarged and
    added to the image, so that it keeps its detail, and their memory does not grow with it."""

    cfg: CfgNode
    networks: list[Translator]  # one for each domain that it draws
    detector: Detector
    class_names: list[str]

    @classmethod
    def load(cls, weights: Weights, overrides: dict[str, Any] | None = None) -> Self:
        if not weights.translator:
            mend = "Give the translator.pth of a run that trained one."
            raise InputError(f"{weights.origin} holds no translator. {mend}")
        cfg = derive(default_config(), weights.settings | (overrides or {}), weights.origin)
        detector = build_model(cfg, weights.class_names, weights).detector.frozen()
        network = look_up("ADAPT.TRANSLATOR", cfg.ADAPT.TRANSLATOR, TRANSLATIONS).network(cfg)
        network.to(cfg.MODEL.DEVICE, memory_format=torch.channels_last).eval()
        network.load_state_dict(weights.translator)
        networks: Any = list(network) if isinstance(network, nn.ModuleList) else [network]
        return cls(cfg, networks, detector, weights.class_names)

    def _to_tensor(self, image: Image.Image) -> Tensor:
        """(1, 3, H, W) in [-1, 1], at the size that the networks work at."""
        longest = self.cfg.INPUT.MAX_SIZE_TEST
        scale = inference_scale(*image.size, self.cfg.INPUT.MIN_SIZE_TEST, longest)
        scale = min(scale, longest / max(image.size))
        width, height = (
            max(_LEAST_SIDE, STRIDE * round(side * scale / STRIDE)) for side in image.size
        )
        pixels = torch.from_numpy(
            np.array(image.resize((width, height), Image.Resampling.BILINEAR))
        )
        return self._reorder(pixels.permute(2, 0, 1)[None].to(self.cfg.MODEL.DEVICE) / 127.5 - 1)

    def _reorder(self, images: Tensor) -> Tensor:
        return images.flip(1) if self.cfg.INPUT.FORMAT == "BGR" else images

    @torch.no_grad()
    def style_of(self, image: Image.Image, domain: str) -> Style:
        colors = color_moments(pixels := self._to_tensor(image))
        return Style(self.networks[0].encode_style(pixels, domain, colors)[0], colors)

    def random_styles(
        self, rng: np.random.Generator, count: int, to: str = "target"
    ) -> list[Style]:
        return [self.networks[0].random_style(rng, to) for _ in range(count)]

    @torch.no_grad()
    def translate(
        self,
        image: Image.Image,
        styles: Iterable[Style],
        to: str = "target",
        with_instances: bool = True,
        network: int = 0,
    ) -> Iterator[Image.Image]:
        """One image a style. The detector finds the instances."""
        net, small = self.networks[network], self._to_tensor(image)
        instances = None  # in training too, real target images have none
        if with_instances and to == "target" and net.max_instances:
            (found,) = self.detector.detect([{"image": 127.5 * (small[0] + 1)}])
            instances = [found.pred_boxes.tensor[found.scores >= _INSTANCE_SCORE]]
        with self.detector.fast_math():
            content = net.encode(small, "source" if to == "target" else "target", instances)
        for style in styles:
            with self.detector.fast_math():
                (result,) = net.generate([content], [style], to)
            before, after = (127.5 * (self._reorder(own)[0] + 1) for own in (small, result))
            yield _change_alike(image, before, after.clamp(0, 255))


def _change_alike(image: Image.Image, before: Tensor, after: Tensor) -> Image.Image:
    """Changes a large image as its small (3, h, w) copy has changed. Its fine detail fades with
    the contrast: at full strength, it would look embossed on a darkened image."""
    had, has = (own.std(dim=(1, 2), keepdim=True) + 1 for own in (before, after))
    gain = (has / had).clamp(max=1)
    levels = gain.flatten()[:, None] * torch.arange(256, device=gain.device)
    return _add(image.point(levels.round().int().flatten().tolist()), after - gain * before)


def _add(image: Image.Image, change: Tensor) -> Image.Image:
    """Adds a small (3, h, w) change to a large image, in 8 bits throughout."""
    for sign, apply in (1, ImageChops.add), (-1, ImageChops.subtract):
        part = F.relu(sign * change).round().byte().permute(1, 2, 0).cpu().numpy()
        image = apply(image, Image.fromarray(part).resize(image.size, Image.Resampling.BILINEAR))
    return image


class LearntTranslator(ImageTranslator):
    """In a random style, and without instances: their path tints what it draws, and a detector that
    trains on the result would learn to look for the tint."""

    needs_training = is_thread_safe = True

    def __init__(self, cfg: CfgNode, target: ImageSet, trained: Weights) -> None:
        super().__init__(cfg, target, trained)
        host = {f"MODEL.{key}": cfg.MODEL[key] for key in ("DEVICE", "PRECISION", "FAST_CPU_CONV")}
        self.trained = TrainedTranslator.load(trained, host)

    def __call__(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        return next(self.each_domain(image, rng))

    def each_domain(self, image: Image.Image, rng: np.random.Generator) -> Iterator[Image.Image]:
        for network in range(self.domains):
            styles = self.trained.random_styles(rng, 1)
            yield from self.trained.translate(image, styles, with_instances=False, network=network)


for _name in TRANSLATIONS:
    _domains = len(CONSTRAINTS) if _name == "DomainShifters" else 1
    TRANSLATOR_REGISTRY.register(type(_name, (LearntTranslator,), {"domains": _domains}))
