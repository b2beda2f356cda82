"""Batches. Which image fills a slot, and how it is augmented, follows from (seed, step, slot), so
resuming, workers and ranks need no shared state."""

import math
import os
import signal
import sys
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from .. import host
from ..errors import InputError, require_choice
from .augmentation import ViewAugmentation, inference_scale
from .colors import ColorTransfer, color_statistics
from .decoded import DecodedImages
from .image_set import ImageSet
from .mixing import with_layouts_of
from .pasting import Paster

Record = dict[str, Any]
_LARGEST_POOL = 1024  # so that a frozen backbone can remember it
_MOSAIC_DRAWS = 256  # to find three images of one source, where there are several
_INFERENCE_BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**22}  # more would cost a CPU memory, for no gain


def domain_of(view: str) -> str:
    """The views are `source`, `target`, and `mixed`: the source with the pseudo-labelled target.
    Each has a `masked_` form, which also holds the plain image. `translated_0` and so on are the
    source's own views, as a translator has redrawn them."""
    return view.removeprefix("masked_")


def _stream(view: str) -> int:
    """A view that takes the source's place, or mirrors it, takes its random numbers."""
    name = "source" if view.startswith("translated_") else view.replace("mixed", "source")
    return zlib.crc32(name.encode())


def require_view(sets: Mapping[str, ImageSet], view: str) -> ImageSet:
    if view not in sets and view.startswith("translated_"):
        raise InputError(
            f"This method needs the view {view}. Set ADAPT.TRANSLATED_SOURCE, and an "
            "ADAPT.TRANSLATOR that draws as many domains."
        )
    if view not in sets:
        raise InputError(f"This method needs the {view}'s images. Set DATASETS.TARGET.")
    return sets[view]


@lru_cache(maxsize=8)
def _shuffled(seed: int, stream: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, stream, 0, epoch]).permutation(count)


def as_tensor(rgb: np.ndarray, channel_order: str) -> torch.Tensor:
    require_choice("INPUT.FORMAT", channel_order, ["RGB", "BGR"])
    pixels = torch.from_numpy(rgb)
    return (pixels.flip(2) if channel_order == "BGR" else pixels).permute(2, 0, 1)


class TrainingBatches(Dataset[dict[str, list[Record]]]):
    """Indexed by step. An item holds this rank's records of each view.

    With INPUT.REUSE, the `distinct` records of a stage form pools, and each pool is shown that many
    times before the next. `target` lends its colours to ADAPT.TARGET_COLORS. The stage stops at the
    step `end`.
    """

    def __init__(
        self,
        cfg: CfgNode,
        views: dict[str, ImageSet],
        rank: int = 0,
        ranks: int = 1,
        distinct: int = 1,
        target: ImageSet | None = None,
        with_colors: bool = False,
        end: float = math.inf,
    ) -> None:
        self.views = dict(views)
        self.mosaic, self.paste = cfg.INPUT.MOSAIC, cfg.INPUT.PASTE
        if cfg.ADAPT.FRAME_LIKE_SOURCE and {"source", "target"} <= views.keys():
            self.views["target"] = with_layouts_of(views["source"], views["target"])
            # These crowd the source alone with objects, which alignment would invent in the target.
            self.mosaic = self.paste = 0
        self.crowded_steps = end - cfg.INPUT.CLOSE_MOSAIC * cfg.SOLVER.MAX_ITER
        self.read = DecodedImages(cfg.DATALOADER.CACHE_MB / max(1, count_workers(cfg)))
        self.reuse = cfg.INPUT.REUSE
        self.pool = distinct // math.ceil(distinct / _LARGEST_POOL)
        self.with_colors = with_colors  # the statistics of a crop's whole image
        self.target_colors = cfg.ADAPT.TARGET_COLORS
        self.recolor = ColorTransfer(target) if target else None
        self.seed = cfg.SEED
        self.batch_size = cfg.SOLVER.IMS_PER_BATCH
        self.slots = range(rank, self.batch_size, ranks)
        self.augmentation = ViewAugmentation.from_config(cfg)
        self.pasters = {
            view: Paster(images, self.augmentation, self.read)
            for view, images in self.views.items()
            if self.paste and len(images.boxes)
        }
        self.channel_order = cfg.INPUT.FORMAT

    def __getitem__(self, step: int) -> dict[str, list[Record]]:
        return {view: [self.record(view, step, slot) for slot in self.slots] for view in self.views}

    def record(self, view: str, step: int, slot: int) -> Record:
        may_crowd = step < self.crowded_steps
        if self.reuse > 1:
            turn, position = divmod(step * self.batch_size + slot, self.pool)
            number = (
                turn // self.reuse * self.pool + _shuffled(self.seed, 0, turn, self.pool)[position]
            )
            step, slot = divmod(number, self.batch_size)
        images, stream = self.views[view], _stream(view)
        epoch, position = divmod(step * self.batch_size + slot, len(images))
        index = _shuffled(self.seed, stream, epoch, len(images))[position]
        rng = np.random.default_rng([self.seed, stream, 1, step, slot])

        recolor = self.recolor if self.recolor and rng.random() < self.target_colors else None
        crowded = may_crowd and self.mosaic and len(images.boxes) and rng.random() < self.mosaic
        masked = view != domain_of(view)
        augmentation = self.augmentation.for_a_teacher() if masked else self.augmentation
        frame = self._mosaic if crowded else self._crop
        pixels, plain, labels = frame(images, index, augmentation, rng, recolor)
        if may_crowd and view in self.pasters:
            labels = self.pasters[view](pixels, labels, rng.integers(self.paste + 1), rng)
        if view == "target":  # any boxes are borrowed, and mark nothing
            labels = labels[:0]
        objects = labels[~labels["ignore"]]
        record = {
            "file_name": images.path(index),
            "epoch": step * self.batch_size // len(images),  # of the batch, so that ranks agree
            "instances": Instances(
                pixels.shape[:2],
                gt_boxes=Boxes(torch.tensor(objects["xyxy"].copy())),
                gt_classes=torch.from_numpy(objects["label"].astype(np.int64)),
                gt_class_only=torch.from_numpy(objects["class_only"].copy()),
            ),
            "ignore_regions": torch.tensor(labels["xyxy"][labels["ignore"]], dtype=torch.float32),
        }
        if images.labelled_for is not None:
            record["labelled_classes"] = torch.tensor(images.labelled_for[index])
        if self.with_colors:
            whole = self.read(images, index, augmentation.largest_scale(*images.sizes[index]))
            colors = torch.tensor(color_statistics(whole), dtype=torch.float32)
            record["colors"] = colors.flip(1) if self.channel_order == "BGR" else colors
        if masked:
            self.augmentation.mask(pixels, rng)
            record["plain_image"] = as_tensor(plain, self.channel_order)
        return record | {"image": as_tensor(pixels, self.channel_order)}

    def _crop(
        self,
        images: ImageSet,
        index: int,
        augmentation: ViewAugmentation,
        rng: np.random.Generator,
        recolor: ColorTransfer | None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A view's pixels, the same in the image's own colours, and the boxes that are in it."""
        size, labels = images.sizes[index], images.boxes_of(index).copy()
        augmentation = augmentation.for_image(size, labels["xyxy"])
        image = self.read(images, index, augmentation.largest_scale(*size))
        labels["xyxy"] *= np.tile(image.size / size, 2)
        if recolor:
            image = recolor(image, rng)
        view = augmentation(image, labels["xyxy"], ~labels["ignore"], rng)
        labels["xyxy"] = view.boxes
        labels["ignore"] |= ~view.recognisable
        in_view = (view.boxes[:, 2:] > view.boxes[:, :2]).all(axis=1)
        return view.pixels, view.plain_pixels, labels[in_view]

    def _mosaic(
        self,
        images: ImageSet,
        index: int,
        augmentation: ViewAugmentation,
        rng: np.random.Generator,
        recolor: ColorTransfer | None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The same for four crops. Three are of images drawn by their boxes, so the view is crowded
        even where the set is mostly empty. All four were labelled for the same classes."""
        partners = rng.choice(images.boxes["image"], 3)
        if (labelled_for := images.labelled_for) is not None:
            drawn = rng.choice(images.boxes["image"], _MOSAIC_DRAWS)
            alike = (labelled_for[drawn] == labelled_for[index]).all(axis=1)
            partners = np.append(drawn[alike], [index] * 3)[:3]
        indices = rng.permutation([index, *partners])
        both, labels = np.empty((2, *augmentation.size, 3), np.uint8), []
        for own, ((x, y), quarter) in zip(indices, augmentation.quarters(rng), strict=True):
            pixels, plain, boxes = self._crop(images, own, quarter, rng, recolor)
            both[:, y : y + quarter.size[0], x : x + quarter.size[1]] = pixels, plain
            boxes["xyxy"] += [x, y, x, y]
            labels.append(boxes)
        return both[0], both[1], np.concatenate(labels)


def to_gpu(value: Any, device: torch.device) -> Any:
    """A record's content on a GPU, without the wait that each plain `.to` costs."""
    match value:
        case torch.Tensor():
            return value.pin_memory().to(device, non_blocking=True)
        case Boxes():
            return Boxes(to_gpu(value.tensor, device))
        case Instances():
            return Instances(value.image_size, **to_gpu(value.get_fields(), device))
        case dict():
            return {key: to_gpu(entry, device) for key, entry in value.items()}
        case list():
            return [to_gpu(entry, device) for entry in value]
    return value


def _inference_size(cfg: CfgNode, width: int, height: int) -> tuple[int, int]:
    scale = inference_scale(width, height, cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
    return max(1, int(width * scale + 0.5)), max(1, int(height * scale + 0.5))


def inference_record(cfg: CfgNode, image: Image.Image) -> Record:
    pixels = np.array(image.resize(_inference_size(cfg, *image.size), Image.Resampling.BILINEAR))
    return {
        "image": as_tensor(pixels, cfg.INPUT.FORMAT),
        "width": image.width,
        "height": image.height,
    }


class InferenceBatches(Dataset[list[Record]]):
    """Batches of images that resize to one size. Padding would change their detections."""

    def __init__(self, cfg: CfgNode, images: ImageSet, rows: np.ndarray | None = None) -> None:
        """`rows` are the positions of those to take; all by default."""
        self.cfg = cfg
        self.images = images
        by_size: dict[tuple[int, int], list[int]] = {}
        rows = np.arange(len(images)) if rows is None else rows
        for index, size in zip(rows.tolist(), images.sizes[rows].tolist(), strict=True):
            by_size.setdefault(_inference_size(cfg, *size), []).append(index)
        self.batches, pixels = [], _INFERENCE_BATCH_PIXELS[torch.device(cfg.MODEL.DEVICE).type]
        for size, indices in by_size.items():
            count = int(np.clip(pixels // (size[0] * size[1]), 1, 8))
            self.batches += [indices[i : i + count] for i in range(0, len(indices), count)]

    def __len__(self) -> int:
        return len(self.batches)

    def identity(self, index: int) -> Record:
        image_id = self.images.ids[index].item()
        return {"file_name": self.images.path(index), "image_id": image_id, "position": index}

    def __getitem__(self, batch: int) -> list[Record]:
        return [
            inference_record(self.cfg, self.images.image(index)) | self.identity(index)
            for index in self.batches[batch]
        ]


def _unchanged(batch: Any) -> Any:
    return batch


def _leave_signals_to_the_trainer(worker: int) -> None:
    """Ctrl-C and a cluster's SIGTERM reach a whole job, and the trainer needs its workers until it
    has saved. So a worker heeds only its parent's SIGTERM."""
    os.setpgrp()
    if sys.platform == "linux":
        parent = os.getppid()

        def wait_for_the_parent() -> None:
            while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent:
                pass
            os._exit(0)

        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=wait_for_the_parent, daemon=True).start()


def count_workers(cfg: CfgNode) -> int:
    if cfg.DATALOADER.AUTO_WORKERS:
        return host.choose_workers(torch.device(cfg.MODEL.DEVICE))
    return cfg.DATALOADER.NUM_WORKERS


def load(cfg: CfgNode, batches: Dataset[Any], indices: Sequence[int]) -> Iterator[Any]:
    workers = count_workers(cfg)
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=indices,
        num_workers=workers,
        collate_fn=_unchanged,
        worker_init_fn=_leave_signals_to_the_trainer,
        # Whatever Python's default: a fork server's workers are not our children, so they would
        # not stop with us, and spawned ones would each import torch and copy the set.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
    )
    return iter(loader)
