"""`transformers` detectors behind the seam. All closed families train on one set loss."""

from collections.abc import Iterator
from typing import ClassVar

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from ...errors import InputError
from ...ops.boxes import class_only
from ..set_loss import BACKGROUND_WEIGHT, SetTargets, set_losses
from ..transformers_model import TransformersDetector
from .base import Detector, Outputs, Records


class TransformersAdapter(Detector):
    architecture = TransformersDetector
    num_classes_key = "MODEL.TRANSFORMERS.NUM_CLASSES"
    class_rows: ClassVar = {}  # MODEL.TRANSFORMERS.COLUMNS matches the classes

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        for parameter in self.trunk_parameters():  # some families freeze theirs
            parameter.requires_grad_(True)

    def trunk_parameters(self) -> Iterator[nn.Parameter]:
        return (each for name, each in self.model.named_parameters() if ".backbone." in name)

    def feature_shape(self, name: str) -> ShapeSpec:
        raise InputError("This method reads feature maps, and a `transformers` detector has none.")

    def completed(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Fits the heads to COLUMNS. A new class starts as the mean of the others."""
        grown, labels = {}, self.model.network.config.num_labels
        for key, own in self.model.state_dict().items():
            if key in state and own.ndim and (extra := len(own) - len(state[key])):
                old, background = state[key].tensor_split([labels - extra])
                new = old.mean(dim=0).expand(max(extra, 0), *old.shape[1:])
                grown[key] = torch.cat([old[:labels], new, background])
        return state | grown

    def _queries(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        with self.fast_math():
            return self.model.queries(pixels.contiguous(memory_format=torch.channels_last))

    def _run_backbone(self, images: ImageList) -> Outputs:
        logits, boxes = self._queries(images.tensor)
        return Outputs(images, {"logits": logits, "boxes": boxes})

    @torch.no_grad()
    def detect(self, records: Records, outputs: Outputs | None = None) -> list[Instances]:
        """Without `outputs`, the model makes its own passes, with its test-time augmentation."""
        return super().detect(records, outputs or Outputs(self.model.preprocess_image(records), {}))

    def _detections(self, outputs: Outputs) -> list[Instances]:
        if outputs.features:
            candidates = self.model.candidates(**outputs.features)
        else:
            candidates = self.model.search(outputs.images.tensor, self._queries)
        return self.model.detections(outputs.images, candidates)

    def _losses(
        self, outputs: Outputs, instances: list[Instances], regions: list[Tensor], pseudo: bool
    ) -> dict[str, Tensor]:
        scores, boxes = self.model.decode(**outputs.features)
        softmax, labelled = (
            self.model.has_background(outputs.features["logits"]),
            outputs.labelled_classes,
        )
        if labelled is None:
            labelled = torch.ones_like(scores[:, 0], dtype=torch.bool)
        sides, sums = boxes.new_tensor(outputs.images.image_sizes[0][::-1] * 2), []
        for index, own in enumerate(instances):
            objects = own.gt_boxes.tensor / sides, own.gt_classes, class_only(own)
            targets = SetTargets(*objects, regions[index] / sides, labelled[index])
            sums.append(set_losses(scores[index], boxes[index], targets, softmax))

        whole, share, _ = outputs.whole_batch or (instances, 1.0, True)
        count, queries = sum(map(len, whole)), len(whole) * scores.shape[1]
        losses = {
            name: torch.stack([each[name] for each in sums]).sum() / share / max(count, 1)
            for name in sums[0]
        }
        if softmax:  # a weighted mean over the queries
            losses["loss_cls"] *= max(count, 1) / (
                count + BACKGROUND_WEIGHT * max(queries - count, 0)
            )
        return losses
