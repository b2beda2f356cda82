"""Detectron2's Faster R-CNN behind the seam. Its box head runs in fp32."""

from typing import ClassVar

from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Instances
from torch import Tensor

from ...errors import InputError
from ..boxes import on_ignore_regions
from ..ssd import per_anchor
from .base import Detector, Outputs, spare_regions


class FasterRCNNDetector(Detector):
    architecture = GeneralizedRCNN
    num_classes_key = "MODEL.ROI_HEADS.NUM_CLASSES"
    class_rows: ClassVar = {
        "roi_heads.box_predictor.cls_score": (1, True),
        "roi_heads.box_predictor.bbox_pred": (4, False),
    }

    def __init__(self, cfg: CfgNode) -> None:
        if cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON or cfg.MODEL.PROPOSAL_GENERATOR.NAME != "RPN":
            raise InputError(
                "Only Faster R-CNN is supported: boxes from an RPN, with no masks or keypoints."
            )
        super().__init__(cfg)

    def _detections(self, outputs: Outputs) -> list[Instances]:
        features = {name: maps.float() for name, maps in outputs.features.items()}
        proposals, _ = self.model.proposal_generator(outputs.images, features)
        return self.model.roi_heads(outputs.images, features, proposals)[0]

    def _losses(
        self, outputs: Outputs, instances: list[Instances], regions: list[Tensor], pseudo: bool
    ) -> dict[str, Tensor]:
        rpn, features = self.model.proposal_generator, outputs.features
        levels = [features[name] for name in rpn.in_features]
        with self.fast_math():
            object_maps, box_maps = rpn.rpn_head(levels)
        logits = [per_anchor([maps], 1)[..., 0] for maps in object_maps]
        deltas = [per_anchor([maps], 4) for maps in box_maps]
        anchors = rpn.anchor_generator(levels)
        labels, boxes = rpn.label_and_sample_anchors(anchors, instances)
        losses = rpn.losses(
            anchors, logits, spare_regions(labels, 0, anchors, regions), deltas, boxes
        )

        # The box head adds the true boxes to these, so an object on a region is still learnt.
        proposals = rpn.predict_proposals(anchors, logits, deltas, outputs.images.image_sizes)
        proposals = [
            own[~on_ignore_regions([spared], own.proposal_boxes.tensor)[0]]
            for own, spared in zip(proposals, regions, strict=True)
        ]
        features = {name: features[name].float() for name in self.model.roi_heads.in_features}
        return losses | self.model.roi_heads(outputs.images, features, proposals, instances)[1]
