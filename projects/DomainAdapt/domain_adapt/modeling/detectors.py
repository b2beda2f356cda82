"""The one seam between detectors and adaptation methods."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import CycleBatchNormList, ShapeSpec
from detectron2.modeling import RetinaNet, detector_postprocess
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from .. import host
from ..errors import InputError, require_choice
from .boxes import on_ignore_regions
from .matching import TopAnchorsMatcher
from .ranks import mean_over_ranks
from .ssd import ANCHORS_PER_CELL, SSD
from .winograd import WinogradMode

Records = list[dict[str, Any]]  # Detectron2's model inputs, one dict an image


@dataclass
class Outputs:
    """One pass of a detector over a batch. Class maps are computed when first asked for."""

    images: ImageList
    features: dict[str, Tensor]
    class_maps: dict[str, Tensor] = field(default_factory=dict)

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


class Detector(nn.Module, ABC):
    """What a method may ask of a detector: features, class logits, losses and detections.

    `model` is the ordinary Detectron2 module, and all that a finished checkpoint holds.
    """

    architecture: ClassVar[Callable[[CfgNode], Any]]
    num_classes_key: ClassVar[str]
    classifier_prefix: ClassVar[str] = "head.cls_score"  # the weights that have a row a class
    background_rows: ClassVar[int]  # and how many more rows follow the classes

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.model = type(self).architecture(cfg).to(memory_format=torch.channels_last)
        self.precision = host.choose_precision(cfg.MODEL.PRECISION, torch.device(cfg.MODEL.DEVICE))
        self.num_classes: int = self.model.num_classes
        self.levels: list[str] = list(self.model.head_in_features)

    def fast_math(self) -> AbstractContextManager[Any]:
        """The context to run networks in. Scores and losses belong outside it, in fp32."""
        device = self.model.device.type
        if self.precision != torch.float32:
            return torch.autocast(device, self.precision)
        return WinogradMode() if device == "cpu" else nullcontext()

    def _trunk(self) -> Any:
        return getattr(self.model.backbone, "bottom_up", self.model.backbone)

    def trunk_parameters(self) -> Iterator[nn.Parameter]:
        return self._trunk().parameters()

    def feature_shape(self, name: str) -> ShapeSpec:
        shapes = self._trunk().output_shape() | self.model.backbone.output_shape()
        require_choice("An IN_FEATURE under ADAPT", name, shapes)
        return shapes[name]

    def forward(self, records: Records) -> Outputs:
        images = self.model.preprocess_image(records)
        features: dict[str, Tensor] = {}
        # An FPN returns only its own maps, and terms also read the trunk's.
        keep_trunk_maps = self._trunk().register_forward_hook(
            lambda *call: features.update(call[2])
        )
        with keep_trunk_maps, self.fast_math():
            pixels = images.tensor.contiguous(memory_format=torch.channels_last)
            features.update(self.model.backbone(pixels))
        return Outputs(images, features)

    def class_logits(self, outputs: Outputs, level: str) -> Tensor:
        """(N, H * W, A, K + 1) in fp32: softmax logits for each anchor, the background last."""
        if level not in outputs.class_maps:
            with self.fast_math():
                outputs.class_maps[level] = self._classify(level, outputs.features[level])
        logits = outputs.class_maps[level].flatten(2).mT.float()
        return self._with_background(logits.unflatten(2, (self.anchors_per_cell(level), -1)))

    def predict(self, outputs: Outputs) -> tuple[list[Tensor], list[list[Tensor]]]:
        """The head's inputs, and its class and box maps in fp32, one a level."""
        features = [outputs.features[level] for level in self.levels]
        with self.fast_math():
            predictions = self.model.head(features)
        outputs.class_maps.update(zip(self.levels, predictions[0], strict=True))
        return features, [[level.float() for level in maps] for maps in predictions]

    def losses(
        self, outputs: Outputs, records: Records, *, pseudo: bool = False
    ) -> dict[str, Tensor]:
        """The detection losses against each record's `instances`, sparing its `ignore_regions`.

        With `pseudo`, the labels are a model's guesses, and leave no trace in running statistics.
        """
        device = self.model.device
        instances = [record["instances"].to(device) for record in records]
        regions = [record.get("ignore_regions", torch.empty(0, 4)).to(device) for record in records]
        return self._losses(outputs, instances, regions, pseudo)

    @torch.no_grad()
    def detect(self, records: Records) -> list[Instances]:
        """Detections, scaled to each record's `height` and `width` where it has them."""
        outputs = self(records)
        found = self.model.forward_inference(outputs.images, *self.predict(outputs))
        return [
            detector_postprocess(
                instances,
                record.get("height", instances.image_size[0]),
                record.get("width", instances.image_size[1]),
            )
            for instances, record in zip(found, records, strict=True)
        ]

    def anchors_per_cell(self, level: str) -> int:
        require_choice("An IN_FEATURE that needs class scores", level, self.levels)
        return self._anchors_per_cell()[self.levels.index(level)]

    @abstractmethod
    def _anchors_per_cell(self) -> list[int]: ...

    @abstractmethod
    def _classify(self, level: str, features: Tensor) -> Tensor:
        """One level's class map alone, which is all that terms need of the target."""

    def _with_background(self, logits: Tensor) -> Tensor:
        return logits

    @abstractmethod
    def _losses(
        self, outputs: Outputs, instances: list[Instances], regions: list[Tensor], pseudo: bool
    ) -> dict[str, Tensor]: ...


class SSDDetector(Detector):
    architecture = SSD
    num_classes_key = "MODEL.SSD.NUM_CLASSES"
    background_rows = 1

    def _anchors_per_cell(self) -> list[int]:
        return list(ANCHORS_PER_CELL)

    def _classify(self, level: str, features: Tensor) -> Tensor:
        index, head = self.levels.index(level), self.model.head
        return head.cls_score[index](head.level_input(index, features))

    def _losses(
        self, outputs: Outputs, instances: list[Instances], regions: list[Tensor], pseudo: bool
    ) -> dict[str, Tensor]:
        features, predictions = self.predict(outputs)
        return self.model.forward_training(
            outputs.images, features, predictions, instances, regions
        )


class RetinaNetDetector(Detector):
    architecture = RetinaNet
    num_classes_key = "MODEL.RETINANET.NUM_CLASSES"
    background_rows = 0
    loss_normalizer: Tensor

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        if any(isinstance(module, CycleBatchNormList) for module in self.model.head.modules()):
            raise InputError('MODEL.RETINANET.NORM: batch norm is not supported. Set it to "".')
        if cfg.MODEL.RETINANET.ANCHORS_PER_BOX > 0:
            self.model.anchor_matcher = TopAnchorsMatcher(cfg.MODEL.RETINANET.ANCHORS_PER_BOX)
        score = cfg.ADAPT.BACKGROUND_SCORE
        self.background_logit = math.log(score / (1 - score))
        # Detectron2 keeps this running count of positives in a plain attribute, which is not saved.
        self.register_buffer("loss_normalizer", torch.tensor(100.0))

    def _anchors_per_cell(self) -> list[int]:
        return list(self.model.anchor_generator.num_anchors)

    def _classify(self, level: str, features: Tensor) -> Tensor:
        return self.model.head.cls_score(self.model.head.cls_subnet(features))

    def _with_background(self, logits: Tensor) -> Tensor:
        return F.pad(logits, (0, 1), value=self.background_logit)

    def _losses(
        self, outputs: Outputs, instances: list[Instances], regions: list[Tensor], pseudo: bool
    ) -> dict[str, Tensor]:
        model = self.model
        features, predictions = self.predict(outputs)
        logits, deltas = model._transpose_dense_predictions(predictions, [self.num_classes, 4])
        anchors = model.anchor_generator(features)
        labels, boxes = model.label_anchors(anchors, instances)
        if any(map(len, regions)):
            ignored = on_ignore_regions(regions, Boxes.cat(anchors).tensor)
            stacked = torch.stack(labels)
            labels = list(stacked.masked_fill(ignored & (stacked == self.num_classes), -1))

        model.loss_normalizer = self.loss_normalizer.item()
        # The focal loss is TorchScript, whose rounding changes once a process has optimised it.
        with torch.jit.optimized_execution(False):
            losses = model.losses(anchors, logits, labels, deltas, boxes)
        if not pseudo:
            updated = self.loss_normalizer.new_tensor(model.loss_normalizer)
            self.loss_normalizer = mean_over_ranks(updated)
        return losses


DETECTORS: dict[str, type[Detector]] = {"RetinaNet": RetinaNetDetector, "SSD": SSDDetector}
