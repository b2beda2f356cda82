"""An image's palette, which is each channel's mean and spread, and giving it another's."""

from functools import lru_cache

import numpy as np
from PIL import Image, ImageStat

from .image_set import ImageSet
from .images import read_image

_PALETTES, _DRAWN = 64, 6


def palette(image: Image.Image) -> np.ndarray:
    """(2, 3)"""
    statistics = ImageStat.Stat(image)
    return np.array([statistics.mean, statistics.stddev])


@lru_cache(maxsize=4096)
def palette_of(file: str) -> np.ndarray:
    return palette(read_image(file))


def repaint(image: Image.Image, own: np.ndarray, wanted: np.ndarray) -> Image.Image:
    levels = (np.arange(256)[:, None] - own[0]) / np.maximum(own[1], 1)
    table = (levels * wanted[1] + wanted[0]).round().clip(0, 255).astype(int)
    return image.point(table.T.ravel().tolist())


class Painter:
    """Moves images towards the colours of a set."""

    def __init__(self, images: ImageSet) -> None:
        self.images = images.sample(_PALETTES)

    def __call__(self, image: Image.Image, file: str, rng: np.random.Generator) -> Image.Image:
        """Takes the nearest of a few palettes, so an image that already fits changes little."""
        own, drawn = palette_of(file), rng.integers(len(self.images), size=_DRAWN)
        offered = (palette_of(self.images.path(index)) for index in drawn)
        return repaint(image, own, min(offered, key=lambda other: np.square(other - own).sum()))
