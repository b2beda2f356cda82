"""Training augmentation. All of the geometry is one window on the image, so it costs one resize."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

import cv2
import numpy as np
from detectron2.config import CfgNode
from PIL import Image

from ..errors import require_choice

MIN_VISIBLE = 0.3  # with less of it in view, an object becomes an ignore region
_MIN_SIDE = 2.0
_BLOCKS_A_SIDE = 16
_LEAST_SSD_CROP = 0.3
_FAR_LARGER = 6.0  # times the area
_LEARNABLE_PIXELS = 16
# Colour matrices: a pixel's grey, what is left of it, and that turned about the grey axis.
_GREY = np.full((3, 3), 1 / 3)
_CHROMA = np.eye(3) - _GREY
_QUARTER_TURN = np.cross(np.eye(3), np.full(3, 3**-0.5))


class View(NamedTuple):
    pixels: np.ndarray  # (H, W, 3), RGB
    plain_pixels: np.ndarray  # the same in the image's own colours
    boxes: np.ndarray  # (M, 4): every box that was given, clipped to the view
    recognisable: np.ndarray  # (M,): whether enough of it is in view


def inference_scale(width: float, height: float, shortest: int, longest: int) -> float:
    """The scale of Detectron2's ResizeShortestEdge, where 0 means no resize."""
    return min(shortest / min(width, height), longest / max(width, height)) if shortest else 1.0


def is_far_larger(size: Sequence[int], source_size: Sequence[int]) -> bool:
    return bool(source_size) and math.prod(size) > _FAR_LARGER * math.prod(source_size)


@dataclass(frozen=True)
class ViewAugmentation:
    size: tuple[int, int]  # height, width
    framing: str
    test_size: tuple[int, int]  # shortest side, and the limit on the longest
    scale_jitter: tuple[float, float]
    stretch: float
    color_jitter: float
    degrade: float
    mask_share: float
    flip: str
    fill: tuple[int, ...]
    source_size: tuple[int, ...] = ()
    pads: bool = True  # whether a view may reach past the image

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        options = cfg.INPUT
        require_choice("INPUT.FRAMING", options.FRAMING, ["jitter", "ssd"])
        require_choice("INPUT.RANDOM_FLIP", options.RANDOM_FLIP, ["horizontal", "vertical", "none"])
        mean = cfg.MODEL.PIXEL_MEAN[:: -1 if options.FORMAT == "BGR" else 1]
        return cls(
            size=options.TRAIN_SIZE,
            framing=options.FRAMING,
            test_size=(options.MIN_SIZE_TEST, options.MAX_SIZE_TEST),
            scale_jitter=options.SCALE_JITTER,
            stretch=options.STRETCH,
            color_jitter=options.COLOR_JITTER,
            degrade=options.DEGRADE,
            mask_share=options.MASK_SHARE,
            flip=options.RANDOM_FLIP,
            fill=tuple(round(value) for value in mean),
            source_size=options.SOURCE_SIZE,
        )

    def __call__(
        self, image: Image.Image, boxes: np.ndarray, objects: np.ndarray, rng: np.random.Generator
    ) -> View:
        """`objects` marks the boxes that a crop should keep in view."""
        frame = self._ssd_window if self.framing == "ssd" else self._jitter_window
        corner, extent = frame(np.array(image.size), boxes[objects], rng)
        sides = np.array(self.size[::-1])
        scale = sides / extent

        # The part of the window that the image covers, in the view's pixels.
        low = np.clip(np.round(-corner * scale), 0, sides - 1).astype(int)
        high = np.clip(np.round((image.size - corner) * scale), low + 1, sides).astype(int)
        crop = np.clip(np.stack([low, high]) / scale + corner, 0, image.size).ravel()
        patch = image.resize(tuple(high - low), Image.Resampling.BILINEAR, tuple(crop))
        own = np.asarray(patch)
        (left, top), (right, bottom) = low.tolist(), (sides - high).tolist()
        plain, pixels = (
            cv2.copyMakeBorder(each, top, bottom, left, right, cv2.BORDER_CONSTANT, value=self.fill)
            for each in (own, self._degrade(self.recolor(own, rng), rng))
        )

        moved = (boxes.reshape(-1, 2, 2) - corner) * scale
        clipped = moved.clip(low, high)
        full, seen = (corners[:, 1] - corners[:, 0] for corners in (moved, clipped))
        recognisable = seen.prod(axis=1) >= MIN_VISIBLE * full.prod(axis=1)
        recognisable &= seen.min(axis=1) >= _MIN_SIDE

        if self.flip != "none" and rng.random() < 0.5:
            axis = 0 if self.flip == "horizontal" else 1
            pixels, plain = cv2.flip(pixels, 1 - axis), cv2.flip(plain, 1 - axis)
            clipped[:, :, axis] = sides[axis] - clipped[:, ::-1, axis]
        return View(pixels, plain, clipped.reshape(-1, 4), recognisable)

    def largest_scale(self, width: int, height: int) -> float:
        """The most that a view enlarges an image."""
        filling = max(self.size[1] / width, self.size[0] / height)
        if self.framing == "ssd":
            return filling / _LEAST_SSD_CROP
        zoom = self.scale_jitter[1] * self.stretch**0.5
        return max(filling, zoom * inference_scale(width, height, *self.test_size))

    def for_image(self, size: np.ndarray, boxes: np.ndarray) -> Self:
        """An image far larger than the source's is cropped at their scale, where its own test size
        would leave its `boxes` too small to learn."""
        if not (len(boxes) and is_far_larger(size.tolist(), self.source_size)):
            return self
        side = np.median(np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1)))
        own, usual = (inference_scale(a, b, *self.test_size) for a, b in (size, self.source_size))
        if own * side >= _LEARNABLE_PIXELS:
            return self
        return replace(self, test_size=(round(usual * size.min()), round(usual * size.max())))

    def for_a_teacher(self) -> Self:
        """With no padding or stretching. The target's images have neither, and a teacher may take
        the corner of an image on a plain ground for an object."""
        return replace(self, pads=False, stretch=1.0)

    def mask(self, pixels: np.ndarray, rng: np.random.Generator) -> None:
        """Blanks random blocks in place, so that objects must be found from their context."""
        side = min(self.size) // _BLOCKS_A_SIDE
        blocks = rng.random(np.array(self.size) // side + 1) < self.mask_share
        pixels[blocks.repeat(side, 0).repeat(side, 1)[: self.size[0], : self.size[1]]] = self.fill

    def stretching(self, rng: np.random.Generator) -> np.ndarray:
        """Factors for a width and a height, which keep the area."""
        power = rng.uniform(-0.5, 0.5) if self.stretch > 1 else 0.0
        return self.stretch ** np.array([power, -power])

    def _jitter_window(
        self, size: np.ndarray, objects: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The test scale, jittered. A window smaller than the image holds an object's centre, or
        else a random point: windows at random would see the middle far more than the edges."""
        jitter = np.exp(rng.uniform(*np.log(self.scale_jitter)))
        scale = jitter * inference_scale(size[0], size[1], *self.test_size)
        extent = np.array(self.size[::-1]) / scale * self.stretching(rng)
        if not self.pads:
            extent /= max(1, *(extent / size))
        low, high = np.minimum(size - extent, 0), np.maximum(size - extent, 0)
        if len(objects):
            centre = objects[rng.integers(len(objects))].reshape(2, 2).sum(axis=0) / 2
        else:
            centre = rng.uniform(0, size)
        anywhere = low + (high - low) * rng.random(2)
        around = (centre - extent + extent * rng.random(2)).clip(low, high)
        return np.where(extent < size, around, anywhere), extent

    def _ssd_window(
        self, size: np.ndarray, objects: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """SSD's zoom-out of up to 4x, then its crop that overlaps an object by a drawn IoU."""
        extent = size * (rng.uniform(1, 4) if self.pads and rng.random() < 0.5 else 1.0)
        corner = -rng.random(2) * (extent - size)
        least_iou = rng.choice([0.0, 0.1, 0.3, 0.5, 0.7, 0.9, np.inf])
        shares = rng.uniform(_LEAST_SSD_CROP, 1, (50, 2))
        extents = shares * extent
        corners = corner + rng.random((50, 2)) * (extent - extents)
        fits = (extents.max(axis=1) <= 2 * extents.min(axis=1)) & (least_iou <= 1)
        if len(objects):
            near, far = corners[:, None], (corners + extents)[:, None]
            starts, ends = objects[:, :2], objects[:, 2:]
            shared = (np.minimum(far, ends) - np.maximum(near, starts)).clip(0).prod(axis=2)
            union = extents.prod(axis=1)[:, None] + (ends - starts).prod(axis=1) - shared
            centred = ((near < (starts + ends) / 2) & ((starts + ends) / 2 < far)).all(axis=2)
            fits &= (centred & (shared >= least_iou * union)).any(axis=1)
        return (corners[fits][0], extents[fits][0]) if fits.any() else (corner, extent)

    def _degrade(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """What another sensor or lens might do."""
        if not self.degrade:
            return pixels
        grey, blurred, noisy = rng.random(3) < self.degrade
        if grey:
            pixels = cv2.transform(pixels, _GREY)
        if blurred:
            pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.3, 1.2))
        if noisy:
            noise = rng.uniform(2, 12) * rng.standard_normal(pixels.shape, np.float32)
            pixels = cv2.add(pixels, noise, dtype=cv2.CV_8U)
        return pixels

    def quarters(self, rng: np.random.Generator) -> Iterator[tuple[tuple[int, int], Self]]:
        """Cuts the view in four at a random point: each part's (x, y), and its augmentation."""
        cuts = [round(side * rng.uniform(0.3, 0.7)) for side in self.size]
        spans = ([(0, cut), (cut, side - cut)] for cut, side in zip(cuts, self.size, strict=True))
        for (top, height), (left, width) in product(*spans):
            yield (left, top), replace(self, size=(height, width))

    def recolor(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """SSD's photometric distortion as one colour matrix. Each part applies half of the time."""
        amounts = self.color_jitter * rng.uniform(-1, 1, 4) * (rng.random(4) < 0.5)
        brightness, contrast, saturation, hue = amounts * [32, 0.5, 0.5, np.radians(18)]
        chroma = math.cos(hue) * _CHROMA + math.sin(hue) * _QUARTER_TURN
        matrix = np.full((3, 4), brightness - contrast * sum(cv2.mean(pixels)) / 3)
        matrix[:, :3] = (1 + contrast) * (_GREY + (1 + saturation) * chroma)
        return cv2.transform(pixels, matrix)
