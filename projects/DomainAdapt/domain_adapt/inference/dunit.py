"""A trained DUNIT at work on whole images."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from PIL import Image, ImageChops
from torch import Tensor

from ..checkpoint.building import build_model
from ..checkpoint.weights import Weights
from ..config.io import default_config, derive
from ..data.augmentation import inference_scale
from ..data.image_set import ImageSet
from ..errors import InputError
from ..modeling import Detector
from ..modeling.translation.dunit.networks import STRIDE, STYLE_SIZE
from ..modeling.translation.dunit.translator import Translator
from .translators import TRANSLATOR_REGISTRY, ImageTranslator

_LEAST_SIDE = 32  # the style encoder halves four times, and then reflects
_INSTANCE_SCORE = 0.3


@dataclass
class TrainedDUNIT:
    """The networks run at the detector's test size. The change that they make is then enlarged and
    added to the image, so that it keeps its detail, and their memory does not grow with it."""

    cfg: CfgNode
    translator: Translator
    detector: Detector
    class_names: list[str]

    @classmethod
    def load(cls, weights: Weights, overrides: dict[str, Any] | None = None) -> Self:
        if not weights.translator:
            mend = "Give the translator.pth of a DUNIT run."
            raise InputError(f"{weights.origin} holds no translator. {mend}")
        cfg = derive(default_config(), weights.settings | (overrides or {}), weights.origin)
        detector = build_model(cfg, weights.class_names, weights).detector.eval()
        translator = Translator(cfg).to(cfg.MODEL.DEVICE, memory_format=torch.channels_last)
        translator.load_state_dict(weights.translator)
        return cls(cfg, translator.eval(), detector, weights.class_names)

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
    def style_of(self, image: Image.Image, domain: str) -> Tensor:
        return self.translator.encode_style(self._to_tensor(image), domain)[0]

    @torch.no_grad()
    def translate(
        self,
        image: Image.Image,
        styles: Tensor,
        to: str = "target",
        with_instances: bool = True,
    ) -> Iterator[Image.Image]:
        """One image a style (S, 8). The detector finds the instances."""
        small = self._to_tensor(image)
        instances = None  # in training too, real target images have none
        if with_instances and to == "target" and self.translator.max_instances:
            (found,) = self.detector.detect([{"image": 127.5 * (small[0] + 1)}])
            instances = [found.pred_boxes.tensor[found.scores >= _INSTANCE_SCORE]]
        with self.detector.fast_math():
            content = self.translator.encode(
                small, "source" if to == "target" else "target", instances
            )
        for style in styles.to(small.device):
            with self.detector.fast_math():
                (result,) = self.translator.generate([content], [style[None]], to)
            yield _add(image, 127.5 * self._reorder(result.clamp(-1, 1) - small)[0])


def _add(image: Image.Image, change: Tensor) -> Image.Image:
    """Adds a small (3, h, w) change to a large image, in 8 bits throughout."""
    for sign, apply in (1, ImageChops.add), (-1, ImageChops.subtract):
        part = F.relu(sign * change).round().byte().permute(1, 2, 0).cpu().numpy()
        image = apply(image, Image.fromarray(part).resize(image.size, Image.Resampling.BILINEAR))
    return image


def random_styles(rng: np.random.Generator, count: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal((count, STYLE_SIZE), dtype=np.float32))


@TRANSLATOR_REGISTRY.register()
class DUNITTranslator(ImageTranslator):
    """In a random style, and without instances: their path tints what it draws, and a detector that
    trains on the result would learn to look for the tint."""

    needs_training = True

    def __init__(self, cfg: CfgNode, target: ImageSet, trained: Weights) -> None:
        super().__init__(cfg, target, trained)
        keys = "DEVICE", "PRECISION", "FAST_CPU_CONV"
        self.dunit = TrainedDUNIT.load(trained, {f"MODEL.{key}": cfg.MODEL[key] for key in keys})

    def __call__(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        return next(self.dunit.translate(image, random_styles(rng, 1), with_instances=False))
