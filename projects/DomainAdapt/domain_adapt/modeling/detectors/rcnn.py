"""Detectron2's Faster R-CNN behind the seam. Its box head runs in fp32."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import Instances
from torch import Tensor

from ...errors import InputError
from ...ops.boxes import class_only, hold_still, on_ignore_regions
from ...ops.partial_labels import merge_into_background
from ..ssd import per_anchor
from .base import Detector, Outputs, SoftTargets, spare_regions

_LARGEST_DELTA = 1e3


def _in_fp32(outputs: Outputs) -> dict[str, Tensor]:
    return {name: maps.float() for name, maps in outputs.features.items()}


def _sparing_the_unknown(
    losses: Callable[..., dict[str, Tensor]],
    said: tuple[Tensor, Tensor],
    proposals: list[Instances],
) -> dict[str, Tensor]:
    """The box head's `losses`. Sampled proposals carry the `gt_` fields of their boxes."""
    logits, held = said[0], torch.cat([class_only(own) for own in proposals])
    if proposals[0].has("labelled_classes"):
        labels = torch.cat([own.gt_classes for own in proposals])
        labelled = torch.cat([own.labelled_classes for own in proposals])
        logits = merge_into_background(logits, labels, labelled)
    return losses((logits, hold_still(said[1], held)), proposals)


class FasterRCNNDetector(Detector):
    architecture = GeneralizedRCNN
    num_classes_key = "MODEL.ROI_HEADS.NUM_CLASSES"
    takes_any_size = True
    class_rows: ClassVar = {
        "roi_heads.box_predictor.cls_score": (1, True),
        "roi_heads.box_predictor.bbox_pred": (4, False),
    }

    def __init__(self, cfg: CfgNode) -> None:
        if cfg.MODEL.PROPOSAL_GENERATOR.NAME != "RPN":
            raise InputError("An R-CNN needs an RPN here. Set MODEL.PROPOSAL_GENERATOR.NAME RPN.")
        super().__init__(cfg)
        for module in self.model.modules():
            if isinstance(module, FastRCNNOutputLayers):
                module.losses = partial(_sparing_the_unknown, module.losses)

    def propose(self, outputs: Outputs) -> list[Instances]:
        return self.model.proposal_generator(outputs.images, _in_fp32(outputs))[0]

    def _detections(self, outputs: Outputs) -> list[Instances]:
        return self.model.roi_heads(outputs.images, _in_fp32(outputs), self.propose(outputs))[0]

    def _first_stage(self, outputs: Outputs) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """For each level: the RPN's input, its logits (N, R) and its deltas (N, R, 4)."""
        rpn = self.model.proposal_generator
        levels = [outputs.features[name] for name in rpn.in_features]
        with self.fast_math():
            object_maps, box_maps = rpn.rpn_head(levels)
        logits = [per_anchor([maps], 1)[..., 0] for maps in object_maps]
        return levels, logits, [per_anchor([maps], 4) for maps in box_maps]

    def _second_stage(
        self, outputs: Outputs, proposals: list[Instances] | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For every proposal: the box head's features, its logits and its deltas."""
        # Only the inference path takes proposals as they are, and it returns none of these.
        heads, calls = self.model.roi_heads, list[Any]()
        with heads.box_predictor.register_forward_hook(lambda *call: calls.append(call)):
            heads.eval()(outputs.images, _in_fp32(outputs), proposals)
            heads.train(self.training)
        ((_, (features,), said),) = calls
        return features, *said

    @property
    def region_channels(self) -> int:
        return self.model.roi_heads.box_predictor.cls_score.in_features

    def region_features(self, outputs: Outputs, most: int) -> list[Tensor]:
        """For each image, (R, region_channels) for its `most` likely proposals."""
        rpn, (levels, logits, deltas) = self.model.proposal_generator, self._first_stage(outputs)
        anchors, sizes = rpn.anchor_generator(levels), outputs.images.image_sizes
        # Detectron2 raises on a diverged network's proposals. Its losses report that, on all ranks.
        logits, deltas = ([own.nan_to_num(0, 0, 0) for own in each] for each in (logits, deltas))
        deltas = [own.clamp(-_LARGEST_DELTA, _LARGEST_DELTA) for own in deltas]
        proposals = [own[:most] for own in rpn.predict_proposals(anchors, logits, deltas, sizes)]
        features = self._second_stage(outputs, proposals)[0].flatten(1)
        return list(features.split([len(own) for own in proposals]))

    def guesses(
        self, outputs: Outputs, proposals: list[Instances] | None = None
    ) -> list[SoftTargets]:
        objectness, shifts = (torch.cat(parts, dim=1) for parts in self._first_stage(outputs)[1:])
        _, logits, deltas = self._second_stage(outputs, proposals)
        return [
            SoftTargets(F.pad(objectness.view(-1, 1), (0, 1)), shifts.view(-1, 1, 4)),
            SoftTargets(logits, deltas.unflatten(1, (-1, 4))),
        ]

    def _losses(
        self, outputs: Outputs, instances: list[Instances], regions: list[Tensor], pseudo: bool
    ) -> dict[str, Tensor]:
        rpn, (levels, logits, deltas) = self.model.proposal_generator, self._first_stage(outputs)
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
        if outputs.labelled_classes is not None:
            for labelled, *rows in zip(outputs.labelled_classes, proposals, instances, strict=True):
                for own in rows:
                    own.labelled_classes = labelled.expand(len(own), -1)
        return (
            losses
            | self.model.roi_heads(outputs.images, _in_fp32(outputs), proposals, instances)[1]
        )
