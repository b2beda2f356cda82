"""An image's palette, which is each channel's mean and spread, and giving it another's."""

import numpy as np
from PIL import Image, ImageStat

from .image_set import ImageSet
from .images import read_image

_PALETTES, _DRAWN = 64, 6


def palette(image: Image.Image) -> np.ndarray:
    """(2, 3)"""
    statistics = ImageStat.Stat(image)
    return np.array([statistics.mean, statistics.stddev])


def repaint(image: Image.Image, own: np.ndarray, wanted: np.ndarray) -> Image.Image:
    levels = (np.arange(256)[:, None] - own[0]) / np.maximum(own[1], 1)
    table = (levels * wanted[1] + wanted[0]).round().clip(0, 255).astype(int)
    return image.point(table.T.ravel().tolist())


class Painter:
    """Moves images towards the colours of a set."""

    def __init__(self, images: ImageSet) -> None:
        self.images = images.sample(_PALETTES)
        self._palettes: dict[int, np.ndarray] = {}

    def __call__(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        """Takes the nearest of a few palettes, so an image that already fits changes little."""
        own, drawn = palette(image), rng.integers(len(self.images), size=_DRAWN)
        for index in set(drawn) - self._palettes.keys():
            self._palettes[index] = palette(read_image(self.images.path(index)))
        offered = (self._palettes[index] for index in drawn)
        return repaint(image, own, min(offered, key=lambda other: np.square(other - own).sum()))
