"""Colour transfer (Reinhard et al., 2001), by each RGB channel's mean and standard deviation."""

import numpy as np
from PIL import Image, ImageStat

from .image_set import ImageSet

_REFERENCES, _DRAWN = 64, 6


def color_statistics(image: Image.Image) -> np.ndarray:
    """(2, 3)"""
    statistics = ImageStat.Stat(image)
    return np.array([statistics.mean, statistics.stddev])


def transfer_colors(image: Image.Image, own: np.ndarray, wanted: np.ndarray) -> Image.Image:
    levels = (np.arange(256)[:, None] - own[0]) / np.maximum(own[1], 1)
    table = (levels * wanted[1] + wanted[0]).round().clip(0, 255).astype(int)
    return image.point(table.T.ravel().tolist())


def match_colors(image: Image.Image, reference: Image.Image) -> Image.Image:
    return transfer_colors(image, color_statistics(image), color_statistics(reference))


class ColorTransfer:
    """Moves images towards the colours of a set."""

    def __init__(self, images: ImageSet) -> None:
        self.references = images.sample(_REFERENCES)
        self._statistics: dict[int, np.ndarray] = {}

    def __call__(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        """Takes the nearest of a few references, so an image that already fits changes little."""
        own, drawn = color_statistics(image), rng.integers(len(self.references), size=_DRAWN)
        for index in set(drawn) - self._statistics.keys():
            self._statistics[index] = color_statistics(self.references.image(index))
        offered = (self._statistics[index] for index in drawn)
        nearest = min(offered, key=lambda other: np.square(other - own).sum())
        return transfer_colors(image, own, nearest)
