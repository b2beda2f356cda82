"""A whole detector as one traceable function of a picture: resize, network, decoding and NMS."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import ImageList
from torch import Tensor, nn
from torchvision.ops import nms

from ..modeling.ssd import SSD, per_anchor
from ..modeling.ssd.loss import IMAGE_SIZE
from ..modeling.transformers_model import TransformersDetector

OPSET = 18  # the first with an antialiased Resize


class _Resize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, shape: Tensor) -> Tensor:
        return F.interpolate(images, shape[2:].tolist(), mode="bilinear", antialias=True)

    @staticmethod
    def symbolic(graph: Any, images: Any, shape: Any) -> Any:
        unused = graph.op("prim::Constant")
        unused.setType(torch._C.OptionalType.ofTensor())
        options = {"mode_s": "linear", "antialias_i": 1, "exclude_outside_i": 1}
        resized = graph.op("Resize", images, unused, unused, shape, **options)
        return resized.setType(images.type().with_sizes([1, 3, None, None]))


class DetectorGraph(nn.Module):
    """(H, W, 3) uint8 RGB to boxes (D, 4) in its pixels, scores (D,) and labels (D,)."""

    def __init__(self, model: Any, channel_order: str, shortest: int, longest: int) -> None:
        super().__init__()
        self.model = model
        self.channels = [2, 1, 0] if channel_order == "BGR" else [0, 1, 2]
        self.shortest = shortest
        self.longest = longest

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pixels, size = (
            image.permute(2, 0, 1)[self.channels][None].float(),
            torch._shape_as_tensor(image)[:2],
        )
        resized = size
        if self.shortest:
            sides = size.double()
            scale = torch.minimum(self.shortest / sides.min(), self.longest / sides.max())
            resized = (sides * scale + 0.5).long().clamp(min=1)
            pixels = _resize(pixels, resized).round()
        if isinstance(self.model, TransformersDetector):
            return _on_the_image(*self._transformers(pixels, size), size, size)
        if isinstance(self.model, SSD):
            resized = torch.tensor([IMAGE_SIZE, IMAGE_SIZE])
            pixels = _resize(pixels, resized)

        pixels = (pixels - self.model.pixel_mean) / self.model.pixel_std
        if multiple := self.model.backbone.size_divisibility:
            padding = (resized + multiple - 1) // multiple * multiple - resized
            pixels = F.pad(pixels, (0, padding[1], 0, padding[0]))
        maps = self.model.backbone(pixels)
        if isinstance(self.model, GeneralizedRCNN):
            boxes, scores, labels = self._faster_rcnn(ImageList(pixels, [resized]), maps)
        else:
            boxes, scores, labels = self._dense(maps, resized.max())
        return _on_the_image(boxes, scores, labels, resized, size)

    def _transformers(self, pixels: Tensor, size: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        model, sides = self.model, size.flip(0)
        if model.pad_to_square:
            padding: Any = sides.max() - sides
            sides = sides.max().repeat(2)
            pixels = F.pad(pixels, (0, padding[0], 0, padding[1]))
        if model.input_size:
            pixels = _resize(pixels, torch.tensor(model.input_size))
        boxes, scores, labels = model.best(*model.search(pixels, model.queries)[0])
        return boxes * sides.repeat(2), scores, labels

    def _faster_rcnn(
        self, images: ImageList, maps: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        proposals, _ = self.model.proposal_generator(images, maps)
        (found,), _ = self.model.roi_heads(images, maps, proposals)
        return found.pred_boxes.tensor, found.scores, found.pred_classes

    def _dense(self, maps: dict[str, Tensor], longest: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = [maps[level] for level in self.model.head_in_features]
        candidates = self._ssd if isinstance(self.model, SSD) else self._retinanet
        boxes, scores, labels = candidates(features)
        apart = boxes + labels[:, None] * (2 * longest + 2048)  # so that classes never overlap
        best = nms(apart, scores, self.model.test_nms_thresh)[: self.model.max_detections_per_image]
        return boxes[best], scores[best], labels[best]

    def _ssd(self, features: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        boxes, scores = self.model.decode(self.model.head(features))
        return self.model.candidates(boxes[0], scores[0])

    def _retinanet(self, features: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        model, levels = self.model, []
        for anchors, logits, deltas in zip(
            model.anchor_generator(features), *model.head(features), strict=True
        ):
            scores = per_anchor([logits], model.num_classes).flatten().sigmoid()
            count = torch._shape_as_tensor(scores)[0].clamp(max=model.test_topk_candidates)
            scores, indices = scores.topk(count)  # type: ignore[arg-type]
            rows, labels = indices // model.num_classes, indices % model.num_classes
            boxes = model.box2box_transform.apply_deltas(
                per_anchor([deltas], 4)[0][rows], anchors.tensor[rows]
            )
            levels.append(
                [column[scores > model.test_score_thresh] for column in (boxes, scores, labels)]
            )
        boxes, scores, labels = map(torch.cat, zip(*levels, strict=True))
        return boxes, scores, labels


def _resize(pixels: Tensor, size: Tensor) -> Tensor:
    return _Resize.apply(pixels, torch.cat([torch.tensor([1, 3]), size]))


def _on_the_image(
    boxes: Tensor, scores: Tensor, labels: Tensor, resized: Tensor, size: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    limits = size.flip(0).repeat(2).float()
    boxes = (boxes * limits / resized.flip(0).repeat(2)).clamp(min=0).minimum(limits)
    visible = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    return boxes[visible], scores[visible], labels[visible]
