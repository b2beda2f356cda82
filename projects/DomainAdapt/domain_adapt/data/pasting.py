"""Crowds a view with objects cut from other images, at many sizes and partly hiding each other."""

import cv2
import numpy as np

from .augmentation import MIN_VISIBLE, ViewAugmentation, inference_scale
from .decoded import DecodedImages
from .image_set import ImageSet

_MARGIN = 0.1  # of the box, on each side; the cut fades out over it, so no edge gives the box away
_SCALES = (0.5, 3.0)  # times the test scale
_LARGEST = 0.9  # of the view
_BESIDE_ANOTHER = 0.7  # the share of objects that overlap one that is there
_KEPT_SIDE, _KEPT_BYTES = 192, 2**25
# A rounded rectangle with a soft edge: the corners of a box are seldom object.
_POWERS = np.linspace(-1, 1, 128, dtype=np.float32) ** 4
_OPACITY = ((1 - (_POWERS + _POWERS[:, None]) ** 0.25) / 0.15).clip(0, 1)


class Paster:
    """Draws each class equally often, so that rare ones are learnt as soon as the others."""

    def __init__(
        self, images: ImageSet, augmentation: ViewAugmentation, read: DecodedImages
    ) -> None:
        self.images, self.augmentation, self.read = images, augmentation, read
        labels = np.where(images.boxes["ignore"], -1, images.boxes["label"])
        self._rows = [np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0])]
        self._kept: dict[int, np.ndarray] = {}
        self._kept_bytes = 0
        self._scales: dict[int, float] = {}

    def __call__(
        self, pixels: np.ndarray, labels: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Changes `pixels` in place, and returns `labels` with the pasted objects added."""
        if not self._rows:
            return labels
        view = np.array(pixels.shape[1::-1])
        classes = [self._rows[label] for label in rng.integers(len(self._rows), size=count)]
        rows = [own[rng.integers(len(own))] for own in classes]
        sizes = [self._size(row, view, rng) for row in rows]
        # The larger look nearer, and go on top.
        for row, size in sorted(zip(rows, sizes, strict=True), key=lambda pair: pair[1].prod()):
            cut = cv2.resize(self._cut(row), size.tolist(), interpolation=cv2.INTER_LINEAR)
            cut = self.augmentation.recolor(cut, rng)
            if self.augmentation.flip == "horizontal" and rng.random() < 0.5:
                cut = cv2.flip(cut, 1)
            centre = _centre(size / (1 + 2 * _MARGIN), labels, view, rng)
            x, y = corner = np.clip(centre - size / 2, 0, view - size).astype(int)
            place = pixels[y : y + size[1], x : x + size[0]]
            opacity = cv2.resize(_OPACITY, size.tolist())
            place[:] = cv2.blendLinear(cut, place, opacity, 1 - opacity)

            box, inset = self.images.boxes[[row]], size * _MARGIN / (1 + 2 * _MARGIN)
            box["xyxy"] = *(corner + inset), *(corner + size - inset)
            labels["ignore"] |= _hidden_share(labels["xyxy"], box["xyxy"][0]) > 1 - MIN_VISIBLE
            labels = np.concatenate([labels, box], dtype=labels.dtype)
        return labels

    def _test_scale(self, index: int) -> float:
        if index not in self._scales:
            size = self.images.sizes[index]
            own = self.augmentation.for_image(size, self.images.boxes_of(index)["xyxy"])
            self._scales[index] = inference_scale(size[0], size[1], *own.test_size)
        return self._scales[index]

    def _size(self, row: int, view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The width and height at which to paste a cut, with its margin."""
        box = self.images.boxes[row]
        scale = (
            self._test_scale(box["image"])
            * (1 + 2 * _MARGIN)
            * np.exp(rng.uniform(*np.log(_SCALES)))
        )
        size = scale * (box["xyxy"][2:] - box["xyxy"][:2]) * self.augmentation.stretching(rng)
        return np.maximum(4, size / max(1, *(size / (_LARGEST * view)))).astype(int)

    def _cut(self, row: int) -> np.ndarray:
        if row in self._kept:
            return self._kept[row]
        box = self.images.boxes[row]
        size, corners = self.images.sizes[box["image"]], box["xyxy"].reshape(2, 2)
        needed = _SCALES[1] * self._test_scale(box["image"])
        image = self.read(self.images, box["image"], needed)
        near, far = corners * (image.size / size)
        near, far = (near - _MARGIN * (far - near)).round(), (far + _MARGIN * (far - near)).round()
        cut = image.crop((*near, *np.maximum(far, near + 1)))
        cut.thumbnail((_KEPT_SIDE, _KEPT_SIDE))
        pixels = np.asarray(cut)
        if self._kept_bytes < _KEPT_BYTES:
            self._kept[row] = pixels
            self._kept_bytes += pixels.nbytes
        return pixels


def _centre(
    sides: np.ndarray, labels: np.ndarray, view: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    if not len(labels) or rng.random() > _BESIDE_ANOTHER:
        return view * rng.random(2)
    near, far = labels["xyxy"][rng.integers(len(labels))].reshape(2, 2)
    offset = (2 * rng.integers(2) - 1) * rng.uniform(0.6, 1), rng.uniform(-0.4, 0.4)
    return (near + far + (far - near + sides) * offset) / 2


def _hidden_share(boxes: np.ndarray, cover: np.ndarray) -> np.ndarray:
    near, far = boxes[:, :2], boxes[:, 2:]
    hidden = (np.minimum(far, cover[2:]) - np.maximum(near, cover[:2])).clip(0)
    return hidden.prod(axis=1) / (far - near).prod(axis=1)
