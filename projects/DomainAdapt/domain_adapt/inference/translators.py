"""A translator redraws an image in the look of another domain, and moves nothing in it."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.registry import Registry
from PIL import Image
from tqdm import tqdm

from ..checkpoint.weights import Weights
from ..data.colors import match_colors
from ..data.encoding import encode_image
from ..data.formats.coco import as_coco
from ..data.image_set import ImageSet
from ..files import as_json
from ..outputs import Outputs
from .cores import map_on_cores

TRANSLATOR_REGISTRY = Registry("TRANSLATOR")  # an entry is called as entry(cfg, target, trained)


class ImageTranslator:
    needs_training: ClassVar = False  # by an earlier stage, whose model has a `translator` module
    is_thread_safe: ClassVar = False  # so that each core can redraw an image
    domains: ClassVar = 1  # the looks that `each_domain` draws

    def __init__(self, cfg: CfgNode, target: ImageSet, trained: Weights | None) -> None:
        """`trained.translator` is the state of that module."""
        self.cfg, self.target = cfg, target

    def __call__(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        """A source image in the target's look, at the same size."""
        raise NotImplementedError

    def each_domain(self, image: Image.Image, rng: np.random.Generator) -> Iterator[Image.Image]:
        yield self(image, rng)


@TRANSLATOR_REGISTRY.register()
class ColorMatching(ImageTranslator):
    """Gives each channel the mean and spread that it has in one target image."""

    def __call__(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        return match_colors(image, self.target.image(int(rng.integers(len(self.target)))))


def image_rng(seed: int, index: int) -> np.random.Generator:
    return np.random.default_rng([max(seed, 0), index])


def translated_files(images: ImageSet, folder: Path, samples: int) -> list[list[Path]]:
    """Where each image's translations go."""
    digits = math.ceil(math.log10(samples + 1))
    places = [f"{sample + 1:0{digits}}" if samples > 1 else "" for sample in range(samples)]
    return [[folder / "images" / own / name for own in places] for name in images.output_names()]


def translate_set(
    translate: Callable[[Image.Image, np.random.Generator], Iterable[Image.Image]],
    images: ImageSet,
    folder: Path,
    *,
    at_once: bool,
    samples: int = 1,
    seed: int = 0,
) -> list[list[Path]]:
    """Writes images/ and, last of all and for a labelled set, annotations.json.

    The ranks share the images. With `at_once`, so do the cores.

    Returns:
        Each image's `samples` translations.
    """
    files, outputs = translated_files(images, folder, samples), Outputs(folder, "translate")
    share = range(comm.get_rank(), len(images), comm.get_world_size())
    hidden = None if comm.is_main_process() else True  # None: only when not on a terminal

    def write(index: int) -> None:
        results = translate(images.image(index), image_rng(seed, index))
        for file, result in zip(files[index], results, strict=True):
            outputs.write(file, encode_image(result, file.suffix, quality=95))

    done = map_on_cores(write, share, at_once)
    deque(tqdm(done, "Translating", len(share), False, disable=hidden), maxlen=0)
    comm.synchronize()
    if images.class_names and comm.is_main_process():
        names = [file.relative_to(folder).as_posix() for copies in files for file in copies]
        sizes, tables = np.repeat(images.sizes, samples, axis=0), []
        for sample in range(samples):
            tables.append(images.boxes_by_class())
            tables[-1]["image"] = tables[-1]["image"] * samples + sample
        content = as_coco(names, sizes, images.class_names, np.concatenate(tables))
        outputs.write(folder / "annotations.json", as_json(content, indent=None))
    return files
