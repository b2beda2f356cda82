"""`domainadapt check`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..config.io import default_config, merge_opts
from ..data.catalog import inspect
from ..data.class_map import apply_class_map
from ..errors import InputError
from ..recipes.run_data import read_options
from .options import PathLike


def check(
    data: PathLike, *, class_map: PathLike | None = None, opts: Sequence[Any] = ()
) -> dict[str, Any]:
    """Counts a set's usable images and boxes, and lists every problem in it.

    `box_sizes` has, by class, the smallest, median and largest square root of a box's area.
    """
    cfg = default_config()
    merge_opts(cfg, opts)
    (images,) = apply_class_map(str(class_map or ""), [inspect(data, read_options(cfg))])
    if not images and not images.problems:
        raise InputError(f"{images.origin}: no images found. Check the path.")
    objects = images.objects
    sizes = np.sqrt((objects["xyxy"][:, 2:] - objects["xyxy"][:, :2]).prod(axis=1))
    return {
        "format": images.format,
        "images": len(images),
        "boxes": len(objects),
        "ignore_regions": len(images.boxes) - len(objects),
        "classes": images.class_counts(),
        "box_sizes": {
            images.class_names[label]: np.quantile(sizes[objects["label"] == label], [0, 0.5, 1])
            .round(1)
            .tolist()
            for label in np.unique(objects["label"])
        },
        "problems": [problem._asdict() for problem in images.problems],
    }
