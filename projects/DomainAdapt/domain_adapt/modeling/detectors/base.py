"""The one seam between detectors and adaptation methods."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import islice
from typing import Any, ClassVar, NamedTuple, Self

import torch
from detectron2.config import CfgNode
from detectron2.layers import FrozenBatchNorm2d, ShapeSpec
from detectron2.modeling import detector_postprocess
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from ... import host
from ...errors import DivergedError, require_choice
from ...ops.boxes import on_ignore_regions
from ...ops.cpu_convolutions import FastConvolutions
from ...ops.frozen_convolutions import FrozenConvolutions, foldable_norms
from ...ops.partial_labels import labelled_classes
from ..divergence import BOX_ERRORS, with_bounded_outputs

Records = list[dict[str, Any]]  # Detectron2's model inputs, one dict an image
_TRIAL_IMAGE = torch.zeros(3, 64, 64, dtype=torch.uint8)
_CAPS = (  # Detectron2's attributes
    *("test_topk_candidates", "max_detections_per_image"),
    *("pre_nms_topk", "post_nms_topk", "test_topk_per_image"),
)


class WholeBatch(NamedTuple):
    """The batch that a pass is one part of. Its positives normalise the losses of every part."""

    instances: list[Instances]
    share: float  # of its images that this pass has
    ends_here: bool


@dataclass
class Outputs:
    """One pass of a detector over a batch. Class maps are computed when first asked for."""

    images: ImageList
    features: dict[str, Tensor]
    class_maps: dict[str, Tensor] = field(default_factory=dict)
    labelled_classes: Tensor | None = None  # (N, K) in `_losses`, where an image lacks some
    whole_batch: WholeBatch | None = None  # in `_losses`, where gradients are accumulated

    def split(self, counts: list[int]) -> list["Outputs"]:
        sizes = iter(self.images.image_sizes)
        parts = {name: maps.split(counts) for name, maps in self.features.items()}
        return [
            Outputs(
                ImageList(pixels, list(islice(sizes, len(pixels)))),
                {name: maps[index] for name, maps in parts.items()},
            )
            for index, pixels in enumerate(self.images.tensor.split(counts))
        ]


class SoftTargets(NamedTuple):
    """What a head says of each of its anchors or proposals, before any is chosen."""

    logits: Tensor  # (R, K + 1), the background last
    deltas: Tensor  # (R, K, 4), or (R, 1, 4) where the classes share a box


def _channels_first_for_training(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """On a CPU, group norm's backward pass is three times slower in channels-last."""
    (maps,) = inputs
    return maps.contiguous() if maps.is_cpu and maps.requires_grad else maps


class Detector(nn.Module, ABC):
    """What a method may ask of a detector: features, losses and detections.

    `model` is the ordinary Detectron2 module, and all that a finished checkpoint holds.
    """

    architecture: ClassVar[Callable[..., Any]]  # called with the config
    num_classes_key: ClassVar[str]
    # By prefix, the weights whose rows go by class: the rows a class, and whether the background's
    # rows follow. That pattern repeats for each anchor.
    class_rows: ClassVar[dict[str, tuple[int, bool]]]
    takes_any_size: ClassVar = False  # an object looks the same to it in a larger image

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.model = type(self).architecture(cfg).to(memory_format=torch.channels_last)
        self.precision = host.choose_precision(cfg.MODEL.PRECISION, torch.device(cfg.MODEL.DEVICE))
        self.fast_cpu_conv: bool = cfg.MODEL.FAST_CPU_CONV
        self._frozen: FrozenConvolutions | None = None
        self.num_classes: int = reduce(getattr, self.num_classes_key.split("."), cfg)
        for module in self.model.modules():
            if isinstance(module, nn.GroupNorm):
                module.register_forward_pre_hook(_channels_first_for_training)

    def fast_math(self) -> AbstractContextManager[Any]:
        """The context to run networks in. Scores and losses belong outside it, in fp32."""
        device = self.model.device.type
        if self.precision != torch.float32:
            return torch.autocast(device, self.precision)
        if device != "cpu" or not self.fast_cpu_conv:
            return nullcontext()
        return self._frozen if self._frozen and not torch.is_grad_enabled() else FastConvolutions()

    def frozen(self) -> Self:
        """In eval mode, and prepared on the promise that no weight changes before `train`."""
        self.eval()
        if isinstance(self.fast_math(), FastConvolutions) and not self._frozen:
            has_norms = any(
                isinstance(m, FrozenBatchNorm2d | nn.BatchNorm2d) for m in self.modules()
            )
            self.fast_cpu_conv = False  # the trial must see each convolution as it is
            norms = foldable_norms(lambda: self([{"image": _TRIAL_IMAGE}])) if has_norms else {}
            self.fast_cpu_conv, self._frozen = True, FrozenConvolutions(norms)
        return self

    def train(self, mode: bool = True) -> Self:
        self._frozen = None if mode else self._frozen
        return super().train(mode)

    @contextmanager
    def keeping_more(self, factor: int) -> Iterator[None]:
        """Raises the caps on proposals and detections, for an image that holds as many more."""
        usual = [
            (m, key, getattr(m, key)) for m in self.modules() for key in _CAPS if hasattr(m, key)
        ]
        try:
            for module, key, cap in usual:
                is_by_mode = isinstance(cap, dict)
                setattr(
                    module,
                    key,
                    {k: factor * n for k, n in cap.items()} if is_by_mode else factor * cap,
                )
            yield
        finally:
            for module, key, cap in usual:
                setattr(module, key, cap)

    def _trunk(self) -> Any:
        return getattr(self.model.backbone, "bottom_up", self.model.backbone)

    def trunk_parameters(self) -> Iterator[nn.Parameter]:
        return self._trunk().parameters()

    def feature_shape(self, name: str) -> ShapeSpec:
        shapes = self._trunk().output_shape() | self.model.backbone.output_shape()
        require_choice("An IN_FEATURE under ADAPT", name, shapes)
        return shapes[name]

    def completed(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """A checkpoint's `state`, with whatever the config has added to that model."""
        return state

    def forward(self, records: Records) -> Outputs:
        return self._run_backbone(self.model.preprocess_image(records))

    def forward_pixels(self, pixels: Tensor) -> Outputs:
        """The same for (N, 3, H, W) pixels that need a gradient, which ImageList would lose."""
        singles = [self.model.preprocess_image([{"image": image}]) for image in pixels]
        sizes = [single.image_sizes[0] for single in singles]
        return self._run_backbone(
            ImageList(torch.cat([single.tensor for single in singles]), sizes)
        )

    def _run_backbone(self, images: ImageList) -> Outputs:
        features: dict[str, Tensor] = {}
        thread = threading.get_ident()  # others may be running this network too

        def keep_trunk_maps(_: nn.Module, __: Any, maps: dict[str, Tensor]) -> None:
            """An FPN returns only its own maps, and terms also read the trunk's."""
            features.update(maps if threading.get_ident() == thread else {})

        with self._trunk().register_forward_hook(keep_trunk_maps), self.fast_math():
            pixels = images.tensor.contiguous(memory_format=torch.channels_last)
            features.update(self.model.backbone(pixels))
        return Outputs(images, features)

    def losses(
        self,
        outputs: Outputs,
        records: Records,
        *,
        pseudo: bool = False,
        part_of: Records | None = None,
    ) -> dict[str, Tensor]:
        """The detection losses against each record's `instances`, sparing its `ignore_regions`.

        Where a record has `labelled_classes` (K,), it is background only for those.
        With `pseudo`, they are pseudo-labels, and leave no trace in running statistics.
        The mean of the losses over equal parts of the batch `part_of` is that batch's loss.
        """
        device = self.model.device
        instances = [record["instances"].to(device) for record in records]
        regions = [record.get("ignore_regions", torch.empty(0, 4)).to(device) for record in records]
        outputs = replace(outputs, labelled_classes=labelled_classes(records, device))
        if part_of and len(part_of) > len(records):
            every = [record["instances"].to(device) for record in part_of]
            share, ends_here = len(records) / len(part_of), records[-1] is part_of[-1]
            outputs.whole_batch = WholeBatch(every, share, ends_here)
        compute = partial(self._losses, outputs, instances, regions)
        try:
            return compute(pseudo)
        except BOX_ERRORS:  # the same losses as NaN, so that all ranks skip the step together
            bounded = with_bounded_outputs(self.model, partial(compute, True))
            return {name: loss * torch.nan for name, loss in bounded.items()}

    @torch.no_grad()
    def detect(self, records: Records, outputs: Outputs | None = None) -> list[Instances]:
        """Detections, scaled to each record's `height` and `width` where it has them.

        Args:
            outputs: the pass over `records`, if it has been made.
        """
        find = partial(self._scaled_detections, records, outputs or self(records))
        try:
            return find()
        except BOX_ERRORS:
            with_bounded_outputs(self.model, find)
            raise DivergedError(
                "The detector's boxes are not finite. Train it with a lower SOLVER.BASE_LR."
            ) from None

    def _scaled_detections(self, records: Records, outputs: Outputs) -> list[Instances]:
        found = self._detections(outputs)
        return [
            detector_postprocess(
                instances,
                record.get("height", instances.image_size[0]),
                record.get("width", instances.image_size[1]),
            )
            for instances, record in zip(found, records, strict=True)
        ]

    def propose(self, outputs: Outputs) -> list[Instances] | None:
        """The regions that a second stage would look at."""
        return None

    def guesses(
        self, outputs: Outputs, proposals: list[Instances] | None = None
    ) -> list[SoftTargets]:
        """Each head's soft targets. With the same `proposals`, two detectors' rows correspond."""
        raise NotImplementedError

    @abstractmethod
    def _detections(self, outputs: Outputs) -> list[Instances]: ...

    @abstractmethod
    def _losses(
        self, outputs: Outputs, instances: list[Instances], regions: list[Tensor], pseudo: bool
    ) -> dict[str, Tensor]: ...


def spare_regions(
    labels: list[Tensor], background: int, anchors: list[Boxes], regions: list[Tensor]
) -> list[Tensor]:
    """Gives the background anchors on each image's ignore regions Detectron2's ignore label."""
    if not any(map(len, regions)):
        return labels
    stacked, ignored = torch.stack(labels), on_ignore_regions(regions, Boxes.cat(anchors).tensor)
    return list(stacked.masked_fill(ignored & (stacked == background), -1))
