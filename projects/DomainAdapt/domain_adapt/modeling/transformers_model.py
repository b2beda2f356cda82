"""A detector of the `transformers` library as a Detectron2 meta-architecture."""

import json
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import batched_nms
from detectron2.modeling import META_ARCH_REGISTRY, detector_postprocess
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torchvision.ops import box_convert

from ..requirements import require


def auto_class(open_vocabulary: bool) -> Any:
    require("transformers")
    import transformers  # it takes seconds to load

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if open_vocabulary:
        return transformers.AutoModelForZeroShotObjectDetection
    return transformers.AutoModelForObjectDetection


@META_ARCH_REGISTRY.register()
class TransformersDetector(nn.Module):
    """Every family gives, for each query, a box in shares of the image and a row of logits. Those
    stand for the classes or, where it is prompted with a caption, for that caption's tokens."""

    pixel_mean: Tensor
    pixel_std: Tensor
    columns: Tensor  # (K, T): the logits of each class; one with fewer repeats its last

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        options = cfg.MODEL.TRANSFORMERS
        self.prompt: dict[str, list[list[int]]] = json.loads(options.PROMPT or "{}")
        kind = auto_class(open_vocabulary=bool(self.prompt))
        from transformers import AutoConfig

        self.network = kind.from_config(AutoConfig.for_model(**json.loads(options.CONFIG)))
        most = max(map(len, options.COLUMNS))
        columns = [own + own[-1:] * (most - len(own)) for own in options.COLUMNS]
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        for name, values in (
            ("pixel_mean", cfg.MODEL.PIXEL_MEAN),
            ("pixel_std", cfg.MODEL.PIXEL_STD),
        ):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)
        self.input_size = tuple(options.INPUT_SIZE)
        self.pad_to_square = options.PAD_TO_SQUARE
        self.score_thresh = options.SCORE_THRESH_TEST
        self.nms_thresh = options.NMS_THRESH_TEST
        self.max_detections = cfg.TEST.DETECTIONS_PER_IMAGE

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def preprocess_image(self, batched_inputs: list[dict[str, Any]]) -> ImageList:
        """Images of one size, or of any where the family has an input size of its own."""
        images = [record["image"].to(self.device) for record in batched_inputs]
        pixels = torch.cat([self._to_input_size(image[None].float()) for image in images])
        sizes = [(image.shape[1], image.shape[2]) for image in images]
        return ImageList((pixels - self.pixel_mean) / self.pixel_std, sizes)

    def _to_input_size(self, image: Tensor) -> Tensor:
        if self.pad_to_square:
            height, width = image.shape[2:]
            image = F.pad(image, (0, max(height - width, 0), 0, max(width - height, 0)))
        if not self.input_size:
            return image
        return F.interpolate(image, self.input_size, mode="bilinear", antialias=True)

    def queries(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (N, Q, C), and boxes (N, Q, 4) by their centres and sides."""
        prompt = {
            name: torch.tensor(tokens, device=self.device).repeat(len(pixels), 1)
            for name, tokens in self.prompt.items()
        }
        said = self.network(pixel_values=pixels, **prompt)
        return said.logits, said.pred_boxes

    def decode(self, logits: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Scores (N, Q, K), and corners (N, Q, 4) in shares of the input."""
        has_background = not self.prompt and logits.shape[2] > self.network.config.num_labels
        scores = logits.float().softmax(dim=2) if has_background else logits.float().sigmoid()
        return scores[..., self.columns].amax(dim=3), box_convert(boxes.float(), "cxcywh", "xyxy")

    def best(self, scores: Tensor, corners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Of one image's (Q, K) and (Q, 4): boxes, scores and labels, best first."""
        rows, labels = (scores > self.score_thresh).nonzero().unbind(1)
        boxes, scores = corners[rows], scores[rows, labels]
        kept = batched_nms(boxes, scores, labels, self.nms_thresh)[: self.max_detections]
        return boxes[kept], scores[kept], labels[kept]

    def detections(self, images: ImageList, logits: Tensor, boxes: Tensor) -> list[Instances]:
        found = []
        for size, *own in zip(images.image_sizes, *self.decode(logits, boxes), strict=True):
            corners, scores, labels = self.best(*own)
            sides = [max(size)] * 2 if self.pad_to_square else size[::-1]
            corners = corners * corners.new_tensor([*sides, *sides])
            found.append(
                Instances(size, pred_boxes=Boxes(corners), scores=scores, pred_classes=labels)
            )
        return found

    def forward(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        results = []
        for record in batched_inputs:
            images = self.preprocess_image([record])
            (found,) = self.detections(images, *self.queries(images.tensor))
            height, width = images.image_sizes[0]
            size = record.get("height", height), record.get("width", width)
            results.append({"instances": detector_postprocess(found, *size)})
        return results
