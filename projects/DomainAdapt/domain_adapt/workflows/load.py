"""`domain_adapt.load`: a detector to call on images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np
from detectron2.structures import Instances
from PIL import Image

from ..checkpoint.building import Trained
from ..checkpoint.loading import detector_config, load_trained
from ..config.io import merge_opts
from ..data.images import as_upright_rgb, read_image
from ..errors import InputError
from ..evaluation.operating_point import stored_thresholds
from ..inference.tiles import detect_images
from .options import PathLike, threshold_options

AnyImage = PathLike | Image.Image | np.ndarray


@dataclass(frozen=True)
class Found:
    """One image's detections, best first."""

    boxes: np.ndarray  # (N, 4): x1, y1, x2, y2 in pixels
    scores: np.ndarray
    names: list[str]

    def __len__(self) -> int:
        return len(self.names)


class LoadedDetector:
    def __init__(self, trained: Trained) -> None:
        self._trained = trained
        trained.detector.frozen()
        self.class_names = list(trained.class_names)
        self.thresholds = stored_thresholds(trained.cfg, trained.class_names)

    @overload
    def __call__(self, images: AnyImage) -> Found: ...

    @overload
    def __call__(self, images: list[AnyImage]) -> list[Found]: ...

    def __call__(self, images: Any) -> Any:
        """Takes a path, a PIL image or an RGB array. A list gives a list."""
        if not isinstance(images, list | tuple):
            return self([images])[0]
        results = detect_images(self._trained.cfg, self._trained.detector, map(_as_image, images))
        return [self._over_the_thresholds(found) for _, found in results]

    def _over_the_thresholds(self, found: Instances) -> Found:
        scores, labels = found.scores.numpy(), found.pred_classes.numpy()
        rows = np.flatnonzero(scores >= self.thresholds[labels])
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        names = [self.class_names[label] for label in labels[rows]]
        return Found(found.pred_boxes.tensor.numpy()[rows], scores[rows], names)


def _as_image(image: Any) -> Image.Image:
    if isinstance(image, PathLike):
        return read_image(Path(image).expanduser())
    if isinstance(image, Image.Image):
        return as_upright_rgb(image)
    pixels = np.asarray(image)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    has_shape = pixels.size and (pixels.ndim == 2 or pixels.shape[2:] in ((3,), (4,)))
    if pixels.dtype != np.uint8 or not has_shape:
        raise InputError(
            f"An image array must be uint8 and (height, width, 3), not {pixels.dtype} and "
            f"{pixels.shape}. For several images, give a list."
        )
    return as_upright_rgb(Image.fromarray(pixels))


def load(
    weights: PathLike,
    *,
    threshold: float | None = None,
    config_file: PathLike | None = None,
    classes: Sequence[str] | None = None,
    opts: Sequence[Any] = (),
) -> LoadedDetector:
    """A detector that keeps what scores `threshold` or more: by default, each class's own."""
    cfg = detector_config(weights, config_file, classes)
    merge_opts(cfg, [*threshold_options(threshold), *opts])
    return LoadedDetector(load_trained(cfg))
