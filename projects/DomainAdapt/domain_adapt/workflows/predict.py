"""`domainadapt predict`."""

from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from detectron2.structures import Instances

from ..config_io import merge_opts
from ..data.catalog import load_unlabelled
from ..data.image_set import ImageSet, fold
from ..data.images import read_image
from ..engine.run_data import read_options
from ..errors import InputError
from ..evaluation.detections import tabulate_instances
from ..evaluation.inference import detect_all
from ..evaluation.predictions import as_coco
from ..files import write_json
from .pictures import draw_detections
from .trained import PathLike, detector_config, load_trained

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
    folder = Path(output).expanduser().absolute()
    file, pictures = folder / "predictions.json", folder / "pictures"
    if folder.is_file() or (pictures.exists() and not file.exists()):
        raise InputError(f"{folder} is a file, or has pictures/ of its own. Give another folder.")
    if folder.resolve().is_relative_to(Path(images).expanduser().resolve()):
        raise InputError(
            f"{folder} is among the images, where the pictures would be read as more. Give another."
        )
    cfg = detector_config(weights, config_file, classes)
    merge_opts(cfg, opts)
    trained, inputs = load_trained(cfg), load_unlabelled(images, read_options(cfg))
    positions = {inputs.path(index): index for index in range(len(inputs))}
    names = _picture_names(inputs)

    def save_picture(index: int, found: Instances) -> None:
        (pictures / names[index]).parent.mkdir(parents=True, exist_ok=True)
        picture = draw_detections(read_image(inputs.path(index)), found, trained.class_names)
        picture.save(pictures / names[index], quality=90)

    if not file.exists():  # marks pictures/ as ours, should this run be stopped
        write_json(file, {})
    tables: dict[int, np.ndarray] = {}
    drawing: deque[Future[None]] = deque()
    with ThreadPoolExecutor() as pool:
        for record, found in detect_all(trained.cfg, trained.detector, inputs):
            index = positions[record["file_name"]]
            tables[index] = tabulate_instances(index, found)
            drawing.append(pool.submit(save_picture, index, found))
            if len(drawing) > _PICTURES_IN_FLIGHT:
                drawing.popleft().result()
        for job in drawing:
            job.result()
    detections = np.concatenate([tables[index] for index in sorted(tables)])
    write_json(file, as_coco(inputs, trained.class_names, detections), indent=None)
    return file


def _picture_names(images: ImageSet) -> list[str]:
    """Each image's name as a JPEG below one folder, numbered where two would collide."""
    names = []
    for index in range(len(images)):
        parts = [
            part for part in images.name(index).replace("\\", "/").split("/") if part.strip(".")
        ]
        names.append(PurePosixPath(*parts).with_suffix(""))
    uses = Counter(fold(str(name)) for name in names)
    return [
        f"{name}.jpg" if uses[fold(str(name))] == 1 else f"{name}~{i}.jpg"
        for i, name in enumerate(names)
    ]
