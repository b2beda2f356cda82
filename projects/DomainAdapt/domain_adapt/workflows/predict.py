"""`domainadapt predict`."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.structures import Instances

from ..checkpoint.loading import detector_config, load_trained
from ..config.io import merge_opts
from ..data.catalog import load_unlabelled
from ..data.encoding import encode_image
from ..data.formats.coco import as_coco
from ..data.images import is_image
from ..files import as_json
from ..inference.detecting import detect_all
from ..inference.detections import tabulate_instances
from ..outputs import Outputs
from ..recipes.run_data import read_options
from .options import PathLike, require_apart
from .pictures import draw_detections

_PICTURES_IN_FLIGHT = 16


def predict(
    images: PathLike,
    weights: PathLike,
    output: PathLike,
    *,
    config_file: PathLike | None = None,
    classes: Sequence[str] | None = None,
    opts: Sequence[Any] = (),
) -> Path:
    """Writes predictions.json, whose path it returns, and each image's picture in pictures/."""
    outputs = Outputs(require_apart(output, images), "predict")
    file, pictures = outputs.folder / "predictions.json", outputs.folder / "pictures"
    require_apart(pictures, images, both_ways=True)
    outputs.require_replaceable([file, *filter(is_image, pictures.rglob("*"))])
    cfg = detector_config(weights, config_file, classes)
    merge_opts(cfg, opts)
    trained, inputs = load_trained(cfg), load_unlabelled(images, read_options(cfg))
    names, earlier = inputs.output_names(".jpg"), outputs.earlier()

    def save_picture(index: int, found: Instances) -> None:
        picture = draw_detections(inputs.image(index), found, trained.class_names)
        outputs.write(pictures / names[index], encode_image(picture, ".jpg", quality=90))

    tables: dict[int, np.ndarray] = {}
    drawing: deque[Future[None]] = deque()
    with ThreadPoolExecutor() as pool:
        for record, found in detect_all(trained.cfg, trained.detector, inputs):
            index = record["position"]
            tables[index] = tabulate_instances(index, found)
            drawing.append(pool.submit(save_picture, index, found))
            if len(drawing) > _PICTURES_IN_FLIGHT:
                drawing.popleft().result()
        for job in drawing:
            job.result()
    detections = np.concatenate([tables[index] for index in sorted(tables)])
    file_names = [inputs.name(index) for index in range(len(inputs))]
    content = as_coco(file_names, inputs.sizes, trained.class_names, detections)
    outputs.write(file, as_json(content, indent=None))
    outputs.remove(earlier)
    return file
