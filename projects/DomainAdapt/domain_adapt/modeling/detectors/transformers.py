"""`transformers` detectors behind the seam. They detect and label, and are not trained here."""

from typing import ClassVar

import torch
from detectron2.structures import ImageList, Instances
from torch import Tensor

from ..transformers_model import TransformersDetector
from .base import Detector, Outputs


class TransformersAdapter(Detector):
    architecture = TransformersDetector
    num_classes_key = "MODEL.TRANSFORMERS.NUM_CLASSES"
    class_rows: ClassVar = {}
    trainable = False

    def _run_backbone(self, images: ImageList) -> Outputs:
        with self.fast_math():
            pixels = images.tensor.contiguous(memory_format=torch.channels_last)
            logits, boxes = self.model.queries(pixels)
        return Outputs(images, {"logits": logits, "boxes": boxes})

    def _detections(self, outputs: Outputs) -> list[Instances]:
        return self.model.detections(outputs.images, **outputs.features)

    def _losses(
        self, outputs: Outputs, instances: list[Instances], regions: list[Tensor], pseudo: bool
    ) -> dict[str, Tensor]:
        raise NotImplementedError
