"""A trained translator at work on whole images and sets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from PIL import Image, ImageChops
from torch import Tensor
from tqdm import tqdm

from ..config_io import default_config, merge
from ..data.augmentation import inference_scale
from ..data.encoding import encode_image
from ..data.formats.coco import as_coco
from ..data.image_set import ImageSet
from ..data.images import read_image
from ..errors import InputError
from ..files import as_json
from ..modeling import Detector
from ..modeling.dunit import Translator
from ..modeling.dunit.networks import STRIDE, STYLE_SIZE
from ..outputs import Outputs
from .building import build_model
from .weights import read_weights

_LEAST_SIDE = 32  # the style encoder halves four times, and then reflects
_INSTANCE_SCORE = 0.3


@dataclass
class ImageTranslator:
    """The networks run at the detector's test size. The change that they make is then enlarged and
    added to the image, so that it keeps its detail, and their memory does not grow with it."""

    cfg: CfgNode
    translator: Translator
    detector: Detector
    class_names: list[str]

    @classmethod
    def load(cls, path: str | Path, overrides: dict[str, Any] | None = None) -> Self:
        weights, cfg = read_weights(str(path)), default_config()
        if not weights.translator:
            raise InputError(f"{path} holds no translator. Give the translator.pth of a DUNIT run.")
        merge(cfg, weights.settings | (overrides or {}), str(path))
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


def random_styles(seed: int, index: int, count: int) -> Tensor:
    rng = np.random.default_rng([max(seed, 0), index])
    return torch.from_numpy(rng.standard_normal((count, STYLE_SIZE), dtype=np.float32))


def translate_set(
    translator: ImageTranslator,
    images: ImageSet,
    folder: Path,
    *,
    to: str = "target",
    style: Tensor | None = None,
    samples: int = 1,
    seed: int = 0,
) -> list[list[Path]]:
    """Writes images/ and, last of all and for a labelled set, annotations.json.

    A labelled set is drawn without instances. Their path tints what it draws, and a detector that
    trains on the result would learn to look for the tint.

    Returns:
        Each image's translations.
    """
    files, unlabelled, outputs = [], not images.class_names, Outputs(folder, "translate")
    for index, name in enumerate(
        tqdm(images.output_names(), "Translating", leave=False, disable=None)
    ):
        styles = random_styles(seed, index, samples) if style is None else style
        digits = math.ceil(math.log10(samples + 1))
        places = [f"{sample + 1:0{digits}}" if samples > 1 else "" for sample in range(samples)]
        files.append([folder / "images" / place / name for place in places])
        results = translator.translate(read_image(images.path(index)), styles, to, unlabelled)
        for file, result in zip(files[-1], results, strict=True):
            outputs.write(file, encode_image(result, file.suffix, quality=95))
    if images.class_names:
        names = [file.relative_to(folder).as_posix() for copies in files for file in copies]
        sizes, tables = np.repeat(images.sizes, samples, axis=0), []
        for sample in range(samples):
            tables.append(images.boxes_by_class())
            tables[-1]["image"] = tables[-1]["image"] * samples + sample
        content = as_coco(names, sizes, images.class_names, np.concatenate(tables))
        outputs.write(folder / "annotations.json", as_json(content, indent=None))
    return files
