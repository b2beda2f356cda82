"""One-stage detectors, which also give scores and boxes for every anchor."""

import math
from abc import abstractmethod
from typing import ClassVar

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import CycleBatchNormList
from detectron2.modeling import RetinaNet
from detectron2.modeling.box_regression import _dense_box_regression_loss
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...errors import InputError, require_choice
from ...ops.boxes import class_only, deltas_between, paired_overlaps
from ...ops.focal_loss import focal_loss
from ...ops.matching import TopAnchorsMatcher
from ..ranks import mean_over_ranks
from ..ssd import SSD, per_anchor
from ..ssd.loss import ANCHORS_PER_CELL, IMAGE_SIZE
from .base import Detector, Outputs, SoftTargets, spare_regions


class DenseDetector(Detector):
    @property
    def levels(self) -> list[str]:
        return list(self.model.head_in_features)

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

    def _detections(self, outputs: Outputs) -> list[Instances]:
        return self.model.forward_inference(outputs.images, *self.predict(outputs))

    def guesses(
        self, outputs: Outputs, proposals: list[Instances] | None = None
    ) -> list[SoftTargets]:
        deltas = per_anchor(self.predict(outputs)[1][1], 4)
        return [
            SoftTargets(self.anchor_logits(outputs).flatten(0, 1), deltas.flatten(0, 1)[:, None])
        ]

    @abstractmethod
    def anchor_boxes(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """Each anchor's box in shares of the image (N, R, 4), and its best score (N, R)."""

    def anchor_logits(self, outputs: Outputs) -> Tensor:
        """(N, R, K + 1): `class_logits` of every level."""
        return torch.cat([self.class_logits(outputs, x).flatten(1, 2) for x in self.levels], dim=1)

    def anchor_classes(self, outputs: Outputs, instances: list[Instances]) -> Tensor:
        """(N, R): the class that each anchor would be taught, K for background, or -1 for none."""
        raise NotImplementedError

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


def require_dense(detector: Detector) -> DenseDetector:
    if not isinstance(detector, DenseDetector):
        raise InputError(
            "This method needs a one-stage detector, SSD or RetinaNet. Choose another --method."
        )
    return detector


class SSDDetector(DenseDetector):
    architecture = SSD
    num_classes_key = "MODEL.SSD.NUM_CLASSES"
    class_rows: ClassVar = {"head.cls_score": (1, True)}

    def _anchors_per_cell(self) -> list[int]:
        return list(ANCHORS_PER_CELL)

    def _classify(self, level: str, features: Tensor) -> Tensor:
        index, head = self.levels.index(level), self.model.head
        return head.cls_score[index](head.level_input(index, features))

    def anchor_boxes(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        boxes, scores = self.model.decode(self.predict(outputs)[1])
        return boxes / IMAGE_SIZE, scores.amax(dim=2)

    def anchor_classes(self, outputs: Outputs, instances: list[Instances]) -> Tensor:
        return self.model.label_anchors(instances, outputs.images.image_sizes)[0]

    def _losses(
        self, outputs: Outputs, instances: list[Instances], regions: list[Tensor], pseudo: bool
    ) -> dict[str, Tensor]:
        features, predictions = self.predict(outputs)
        losses = self.model.forward_training(
            outputs.images, features, predictions, instances, regions, outputs.labelled_classes
        )
        if whole := outputs.whole_batch:
            own, every = map(self.model.count_positives, (instances, whole.instances))
            factor = own.clamp(min=1) / (whole.share * every.clamp(min=1))
            losses = {name: factor * loss for name, loss in losses.items()}
        return losses


class RetinaNetDetector(DenseDetector):
    architecture = RetinaNet
    num_classes_key = "MODEL.RETINANET.NUM_CLASSES"
    class_rows: ClassVar = {"head.cls_score": (1, False)}
    takes_any_size = True
    loss_normalizer: Tensor

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        if any(isinstance(module, CycleBatchNormList) for module in self.model.head.modules()):
            raise InputError('MODEL.RETINANET.NORM: batch norm is not supported. Set it to "".')
        if cfg.MODEL.RETINANET.ANCHORS_PER_BOX > 0:
            self.model.anchor_matcher = TopAnchorsMatcher(cfg.MODEL.RETINANET.ANCHORS_PER_BOX)
        self.iou_aware = cfg.MODEL.RETINANET.IOU_AWARE
        score = cfg.ADAPT.BACKGROUND_SCORE
        self.background_logit = math.log(score / (1 - score))
        self.register_buffer("loss_normalizer", torch.tensor(100.0 / cfg.SOLVER.ACCUMULATE))

    def _anchors_per_cell(self) -> list[int]:
        return list(self.model.anchor_generator.num_anchors)

    def _classify(self, level: str, features: Tensor) -> Tensor:
        return self.model.head.cls_score(self.model.head.cls_subnet(features))

    def _with_background(self, logits: Tensor) -> Tensor:
        return F.pad(logits, (0, 1), value=self.background_logit)

    def anchor_boxes(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        features, (class_maps, box_maps) = self.predict(outputs)
        boxes = self._decode(per_anchor(box_maps, 4), self.model.anchor_generator(features))
        sides = boxes.new_tensor([[[w, h, w, h]] for h, w in outputs.images.image_sizes])
        scores = per_anchor(class_maps, self.num_classes).amax(dim=2).sigmoid()
        return boxes / sides, scores

    def anchor_classes(self, outputs: Outputs, instances: list[Instances]) -> Tensor:
        anchors = self.model.anchor_generator([outputs.features[level] for level in self.levels])
        return self._label_anchors(anchors, instances)[0]

    def _losses(
        self, outputs: Outputs, instances: list[Instances], regions: list[Tensor], pseudo: bool
    ) -> dict[str, Tensor]:
        model = self.model
        features, predictions = self.predict(outputs)
        logits, deltas = model._transpose_dense_predictions(predictions, [self.num_classes, 4])
        anchors = model.anchor_generator(features)
        labels, boxes, unplaced = self._label_anchors(anchors, instances)
        stacked = torch.stack(spare_regions(list(labels), self.num_classes, anchors, regions))
        positive = (stacked >= 0) & (stacked < self.num_classes)
        # As in Detectron2, a running count of positives; but there it is not saved.
        count, whole = positive.sum().clamp(min=1), outputs.whole_batch
        if whole:
            every = self._label_anchors(anchors, whole.instances)[0]
            count = whole.share * ((every >= 0) & (every < self.num_classes)).sum().clamp(min=1)
        normalizer = 0.9 * self.loss_normalizer + 0.1 * count
        if not pseudo and (not whole or whole.ends_here):
            self.loss_normalizer = mean_over_ranks(normalizer)
        rows = positive.nonzero(as_tuple=True)  # the one place where the CPU waits for a GPU
        own = Boxes.cat(anchors).tensor[rows[1]], torch.cat(deltas, dim=1)[rows]
        overlaps, box_loss = self._box_loss(*own, torch.stack(boxes)[rows], ~unplaced[rows])
        targets = positive.float().index_put(rows, overlaps) if self.iou_aware else positive.float()
        class_loss = focal_loss(
            torch.cat(logits, dim=1),
            *(stacked, targets, model.focal_loss_alpha, model.focal_loss_gamma),
            outputs.labelled_classes,
        )
        return {"loss_cls": class_loss / normalizer, "loss_box_reg": box_loss / normalizer}

    def _box_loss(
        self, anchors: Tensor, deltas: Tensor, boxes: Tensor, placed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For positive anchors (P, 4): the IoU of each one's box, and the loss of the `placed`.
        Detectron2's decodes every anchor, and makes the CPU wait for a GPU many times."""
        coder, kind = self.model.box2box_transform, self.model.box_reg_loss_type
        iou, giou = paired_overlaps(coder.apply_deltas(deltas, anchors), boxes)
        if kind == "giou":
            return iou.detach(), ((1 - giou) * placed).sum()
        if kind == "smooth_l1":
            wanted, beta = deltas_between(anchors, boxes, coder.weights), self.model.smooth_l1_beta
            errors = F.smooth_l1_loss(deltas, wanted, reduction="none", beta=beta)
            return iou.detach(), (errors.sum(dim=1) * placed).sum()
        parts = [Boxes(anchors)], coder, [deltas[None]], [boxes], placed[None]
        return iou.detach(), _dense_box_regression_loss(*parts, kind)

    def _label_anchors(
        self, anchors: list[Boxes], instances: list[Instances]
    ) -> tuple[Tensor, list[Tensor], Tensor]:
        """Each anchor's class, its box, and whether that box teaches its class alone. Detectron2
        does not say which box an anchor took, so those go through it as further classes."""
        beyond = self.num_classes + 1
        marked = [
            Instances(
                own.image_size,
                gt_boxes=own.gt_boxes,
                gt_classes=own.gt_classes + beyond * class_only(own),
            )
            for own in instances
        ]
        classes, boxes = self.model.label_anchors(anchors, marked)
        unplaced = (labels := torch.stack(classes)) >= beyond
        return labels - beyond * unplaced, boxes, unplaced

    def _decode(self, deltas: Tensor, anchors: list[Boxes]) -> Tensor:
        """(N, R, 4) deltas to boxes."""
        each = Boxes.cat(anchors).tensor.expand_as(deltas).flatten(0, 1)
        return self.model.box2box_transform.apply_deltas(deltas.flatten(0, 1), each).view_as(deltas)
