"""SSD300 (Liu et al., 2016) as a Detectron2 meta-architecture."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import batched_nms
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.meta_arch.dense_detector import DenseDetector
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from ...ops.boxes import area, class_only, deltas_between, hold_still, on_ignore_regions, pad_batch
from ...ops.partial_labels import merge_into_background
from .loss import ANCHORS_PER_CELL, IGNORED, IMAGE_SIZE, default_boxes, match_anchors, multibox_loss

LEVELS = ["conv4_3", "conv7", "conv8_2", "conv9_2", "conv10_2", "conv11_2"]


def per_anchor(maps: Sequence[Tensor], width: int) -> Tensor:
    """Head outputs (N, A * width, H, W), one a level, to (N, R, width) in fp32."""
    rows = [level.permute(0, 2, 3, 1).reshape(level.shape[0], -1, width) for level in maps]
    return torch.cat(rows, dim=1).float()


class SSDHead(nn.Module):
    """A class and a box convolution a level. The first level is L2-normalised, then scaled."""

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((channels[0], 1, 1), 20.0))
        shapes = list(zip(channels, ANCHORS_PER_CELL, strict=True))
        self.cls_score, self.bbox_pred = (
            nn.ModuleList(nn.Conv2d(c, anchors * width, 3, padding=1) for c, anchors in shapes)
            for width in (num_classes + 1, 4)
        )
        for name, parameter in self.named_parameters():
            if name != "scale":
                (nn.init.zeros_ if name.endswith("bias") else nn.init.xavier_uniform_)(parameter)

    def level_input(self, level: int, features: Tensor) -> Tensor:
        if level > 0:
            return features
        features = features.float()
        energy = features.square().sum(dim=1, keepdim=True)
        return features * energy.clamp(min=1e-12).rsqrt() * self.scale

    def forward(self, features: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        inputs = [self.level_input(level, maps) for level, maps in enumerate(features)]
        return (
            [conv(maps) for conv, maps in zip(self.cls_score, inputs, strict=True)],
            [conv(maps) for conv, maps in zip(self.bbox_pred, inputs, strict=True)],
        )


@META_ARCH_REGISTRY.register()
class SSD(DenseDetector):
    """Takes images of any size, and warps them to 300x300 itself."""

    anchors: Tensor

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        num_classes: int,
        anchor_sizes: Sequence[float],
        iou_threshold: float,
        negative_ratio: int,
        test_score_thresh: float,
        test_topk_candidates: int,
        test_nms_thresh: float,
        max_detections_per_image: int,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
    ) -> None:
        shapes = backbone.output_shape()
        head = SSDHead([shapes[name].channels for name in LEVELS], num_classes)
        super().__init__(backbone, head, LEVELS, pixel_mean=pixel_mean, pixel_std=pixel_std)
        self.register_buffer("anchors", default_boxes(anchor_sizes), persistent=False)
        self.box2box_transform = Box2BoxTransform(weights=(10.0, 10.0, 5.0, 5.0))
        self.num_classes = num_classes
        self.iou_threshold = iou_threshold
        self.negative_ratio = negative_ratio
        self.test_score_thresh = test_score_thresh
        self.test_topk_candidates = test_topk_candidates
        self.test_nms_thresh = test_nms_thresh
        self.max_detections_per_image = max_detections_per_image

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        ssd = cfg.MODEL.SSD
        return {
            "backbone": build_backbone(cfg),
            "num_classes": ssd.NUM_CLASSES,
            "anchor_sizes": ssd.ANCHOR_SIZES,
            "iou_threshold": ssd.IOU_THRESHOLD,
            "negative_ratio": ssd.NEGATIVES_PER_POSITIVE,
            "test_score_thresh": ssd.SCORE_THRESH_TEST,
            "test_topk_candidates": ssd.TOPK_CANDIDATES_TEST,
            "test_nms_thresh": ssd.NMS_THRESH_TEST,
            "max_detections_per_image": cfg.TEST.DETECTIONS_PER_IMAGE,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    def preprocess_image(self, batched_inputs: list[dict[str, Any]]) -> ImageList:
        """The warped batch. Its `image_sizes` are those before the warp, which boxes refer to."""
        images = [record["image"].to(self.device) for record in batched_inputs]
        warped = torch.cat([_warp(image[None].float()) for image in images])
        sizes = [(image.shape[1], image.shape[2]) for image in images]
        return ImageList((warped - self.pixel_mean) / self.pixel_std, sizes)

    def _warp_factors(self, sizes: list[tuple[int, int]]) -> Tensor:
        """(N, 1, 4): what takes each image's boxes to the warped image."""
        sides = [[[width, height] * 2] for height, width in sizes]
        return IMAGE_SIZE / self.anchors.new_tensor(sides)

    def label_anchors(
        self, instances: list[Instances], sizes: list[tuple[int, int]]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each anchor's class (N, R), the index of its box, and the warped boxes (N, G, 4)."""
        boxes = pad_batch([truth.gt_boxes.tensor for truth in instances])
        boxes = boxes * self._warp_factors(sizes)
        classes = pad_batch([truth.gt_classes for truth in instances])
        matches = match_anchors(boxes, self.anchors, self.iou_threshold)
        positive, matches = matches >= 0, matches.clamp(min=0)
        return classes.gather(1, matches).where(positive, self.num_classes), matches, boxes

    def count_positives(self, instances: list[Instances]) -> Tensor:
        labels = self.label_anchors(instances, [truth.image_size for truth in instances])[0]
        return (labels < self.num_classes).sum()

    def forward_training(
        self,
        images: ImageList,
        features: list[Tensor],
        predictions: Sequence[list[Tensor]],
        gt_instances: list[Instances],
        ignore_regions: list[Tensor] | None = None,
        labelled_classes: Tensor | None = None,
    ) -> dict[str, Tensor]:
        labels, matches, boxes = self.label_anchors(gt_instances, images.image_sizes)
        positive = labels < self.num_classes
        if ignore_regions is not None:
            regions = list(pad_batch(ignore_regions) * self._warp_factors(images.image_sizes))
            labels.masked_fill_(on_ignore_regions(regions, self.anchors) & ~positive, IGNORED)

        matched = boxes.take_along_dim(matches[..., None], 1).where(
            positive[..., None], self.anchors
        )
        targets = deltas_between(self.anchors, matched, self.box2box_transform.weights)
        logits = per_anchor(predictions[0], self.num_classes + 1)
        if labelled_classes is not None:
            logits = merge_into_background(logits, labels, labelled_classes[:, None])
        held = pad_batch([class_only(truth) for truth in gt_instances]).gather(1, matches)
        deltas = hold_still(per_anchor(predictions[1], 4), held)
        return multibox_loss(logits, deltas, labels, targets, self.negative_ratio)

    def decode(self, predictions: Sequence[list[Tensor]]) -> tuple[Tensor, Tensor]:
        """Every anchor's box in the warped image (N, R, 4), and its scores (N, R, K)."""
        scores = per_anchor(predictions[0], self.num_classes + 1).softmax(dim=2)[..., :-1]
        deltas = per_anchor(predictions[1], 4)
        anchors = self.anchors.expand_as(deltas).flatten(0, 1)
        boxes = self.box2box_transform.apply_deltas(deltas.flatten(0, 1), anchors)
        return boxes.view_as(deltas).clamp(0, IMAGE_SIZE), scores

    def forward_inference(
        self, images: ImageList, features: list[Tensor], predictions: Sequence[list[Tensor]]
    ) -> list[Instances]:
        boxes, scores = self.decode(predictions)
        boxes = boxes / self._warp_factors(images.image_sizes)
        return list(map(self._suppress, boxes, scores, images.image_sizes))

    def candidates(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From one image's decoded anchors: the boxes, scores and classes that go into NMS."""
        scores, anchors = scores.topk(min(self.test_topk_candidates, len(self.anchors)), dim=0)
        ranks, classes = torch.where((scores > self.test_score_thresh) & (area(boxes) > 0)[anchors])
        return boxes[anchors[ranks, classes]], scores[ranks, classes], classes

    def _suppress(self, boxes: Tensor, scores: Tensor, image_size: tuple[int, int]) -> Instances:
        boxes, scores, classes = self.candidates(boxes, scores)
        keep = batched_nms(boxes, scores, classes, self.test_nms_thresh)
        found = Instances(image_size, pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)
        return found[keep[: self.max_detections_per_image]]


def _warp(image: Tensor) -> Tensor:
    if image.shape[2:] == (IMAGE_SIZE, IMAGE_SIZE):
        return image
    return F.interpolate(image, (IMAGE_SIZE, IMAGE_SIZE), mode="bilinear", antialias=True)
