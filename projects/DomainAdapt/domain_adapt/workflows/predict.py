"""`domainadapt predict`."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.structures import Instances
from tqdm import tqdm

from ..checkpoint.building import Trained
from ..checkpoint.loading import detector_config, load_trained
from ..config.io import merge_opts
from ..data.catalog import load_unlabelled
from ..data.encoding import encode_image
from ..data.formats.coco import as_coco, coco_in_parts
from ..data.formats.writing import WRITERS
from ..data.image_set import ImageSet
from ..data.images import is_image
from ..data.video import every_frame, frame_rate, split_frame, video_writer
from ..errors import require_choice
from ..evaluation.operating_point import stored_thresholds
from ..files import as_json
from ..inference.detecting import detect_all
from ..inference.detections import tabulate_instances
from ..inference.tiles import detect_images
from ..outputs import Outputs
from ..recipes.run_data import read_options
from .labels import write_labels
from .options import PathLike, require_apart, threshold_options
from .pictures import draw_detections

_PICTURES_IN_FLIGHT = 16


def predict(
    images: PathLike,
    weights: PathLike,
    output: PathLike,
    *,
    threshold: float | None = None,
    format: str | None = None,
    config_file: PathLike | None = None,
    classes: Sequence[str] | None = None,
    opts: Sequence[Any] = (),
) -> Path:
    """Writes predictions.json, whose path it returns, and each image's picture in pictures/. A
    video also gets a copy and a list by frame in videos/, and a `format` adds labels/."""
    if format is not None:
        require_choice("--format", format, WRITERS)
    outputs = Outputs(require_apart(output, images), "predict")
    file, pictures = outputs.folder / "predictions.json", outputs.folder / "pictures"
    require_apart(pictures, images, both_ways=True)
    outputs.require_replaceable([file, *filter(is_image, pictures.rglob("*"))])
    cfg = detector_config(weights, config_file, classes)
    merge_opts(cfg, [*threshold_options(threshold), *opts])
    trained, inputs = load_trained(cfg), load_unlabelled(images, read_options(cfg))
    videos, labels = _videos(inputs, outputs.folder / "videos"), outputs.folder / "labels"
    outputs.require_replaceable(chain(*videos.values()))
    if format:
        require_apart(labels, images, both_ways=True)
        outputs.require_replaceable(filter(Path.is_file, labels.rglob("*")))
    # A set that the user has begun to correct stays whole.
    earlier = {own for own in outputs.earlier() if format or not own.is_relative_to(labels)}

    tables = _annotate_videos(trained, inputs, videos, outputs)
    rest = [index for index in range(len(inputs)) if index not in tables]
    tables |= _detect_and_draw(trained, inputs, rest, outputs, pictures)
    found = np.concatenate([tables.pop(index) for index in range(len(inputs))])
    thresholds = stored_thresholds(trained.cfg, trained.class_names)
    file_names = [inputs.name(index) for index in range(len(inputs))]
    content = as_coco(file_names, inputs.sizes, trained.class_names, found[:0])
    for category, own in zip(content["categories"], thresholds.tolist(), strict=True):
        category["threshold"] = own
    with outputs.filling(file) as partial, partial.open("wb") as stream:
        stream.writelines(coco_in_parts(content, found))
    if format:
        sure = found[found["score"] >= thresholds[found["label"]]]
        write_labels(
            outputs, labels, format, replace(inputs, class_names=trained.class_names), sure
        )
    outputs.remove(earlier)
    return file


def _detect_and_draw(
    trained: Trained, inputs: ImageSet, rows: list[int], outputs: Outputs, folder: Path
) -> dict[int, np.ndarray]:
    names, thresholds = (
        inputs.output_names(".jpg"),
        stored_thresholds(trained.cfg, trained.class_names),
    )

    def save_picture(index: int, found: Instances) -> None:
        picture = draw_detections(inputs.image(index), found, trained.class_names, thresholds)
        outputs.write(folder / names[index], encode_image(picture, ".jpg", quality=90))

    tables: dict[int, np.ndarray] = {}
    chosen = inputs.take(np.array(rows, int))
    drawing: deque[Future[None]] = deque()
    with ThreadPoolExecutor() as pool:
        for record, found in detect_all(trained.cfg, trained.detector, chosen):
            index = rows[record["position"]]
            tables[index] = tabulate_instances(index, found)
            if split_frame(inputs.path(index))[1] is None:
                drawing.append(pool.submit(save_picture, index, found))
            if len(drawing) > _PICTURES_IN_FLIGHT:
                drawing.popleft().result()
        for job in drawing:
            job.result()
    return tables


def _videos(inputs: ImageSet, folder: Path) -> dict[str, tuple[Path, Path]]:
    """By video: where its annotated copy goes, and its detections."""
    frames = ((split_frame(inputs.path(index)), index) for index in range(len(inputs)))
    names = {
        video: Path(inputs.name(index)).parent
        for (video, number), index in frames
        if number is not None
    }
    return {
        video: (folder / f"{name}.annotated.mp4", folder / f"{name}.jsonl")
        for video, name in names.items()
    }


def _annotate_videos(
    trained: Trained, inputs: ImageSet, videos: dict[str, tuple[Path, Path]], outputs: Outputs
) -> dict[int, np.ndarray]:
    """Returns the detections in those frames that are among `inputs`, by their position there."""
    positions = {split_frame(inputs.path(index)): index for index in range(len(inputs))}
    tables: dict[int, np.ndarray] = {}
    for video, files in videos.items():
        for number, table in enumerate(_annotate(trained, video, outputs, *files)):
            if (index := positions.get((video, number))) is not None:
                table["image"], tables[index] = index, table
    return tables


def _annotate(
    trained: Trained, video: str, outputs: Outputs, copy: Path, listing: Path
) -> Iterator[np.ndarray]:
    """Gives each frame's detections. It holds a few frames at a time, however long the video."""
    thresholds, rate = stored_thresholds(trained.cfg, trained.class_names), frame_rate(video)
    size = next(every_frame(video)).size
    with (
        outputs.filling(copy) as partial_copy,
        outputs.filling(listing) as partial_listing,
        video_writer(partial_copy, rate, size) as writer,
        partial_listing.open("wb") as lines,
    ):
        frames = detect_images(trained.cfg, trained.detector.frozen(), every_frame(video))
        for number, (frame, found) in enumerate(tqdm(frames, "Frames", leave=False, disable=None)):
            picture = draw_detections(frame, found, trained.class_names, thresholds)
            writer.write(np.ascontiguousarray(np.asarray(picture)[..., ::-1]))
            table = tabulate_instances(number, found)
            sure = table[table["score"] >= thresholds[table["label"]]]
            row = {
                "frame": number,
                "seconds": round(number / rate, 3),
                "boxes": sure["xyxy"].round(2).tolist(),
                "scores": sure["score"].round(4).tolist(),
                "names": [trained.class_names[label] for label in sure["label"]],
            }
            lines.write(as_json(row, indent=None))
            yield table
