"""A detector of the `transformers` library as a Detectron2 meta-architecture."""

import json
from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import FrozenBatchNorm2d, batched_nms
from detectron2.modeling import META_ARCH_REGISTRY, detector_postprocess
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torchvision.ops import box_convert

from ..errors import require_choice
from ..requirements import require
from .tta import AUGMENTATIONS, detect_augmented

Found = tuple[Tensor, Tensor, Tensor]  # boxes in shares of the input, scores and labels


def auto_class(open_vocabulary: bool) -> Any:
    require("transformers")
    import transformers  # it takes seconds to load

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if open_vocabulary:
        return transformers.AutoModelForZeroShotObjectDetection
    return transformers.AutoModelForObjectDetection


def _again_in_fp32(head: nn.Module, inputs: tuple[Tensor], boxes: Tensor) -> Tensor:
    """In bf16, a box in shares of the image is off by several pixels."""
    if boxes.dtype == torch.float32:
        return boxes
    with torch.autocast(boxes.device.type, enabled=False):
        return head.forward(inputs[0].float())


def _build_network(options: CfgNode, open_vocabulary: bool) -> Any:
    kind = auto_class(open_vocabulary)
    from transformers import AutoConfig

    config = AutoConfig.for_model(**json.loads(options.CONFIG))
    if not open_vocabulary:
        config.num_labels = max(config.num_labels, max(map(max, options.COLUMNS)) + 1)
    network = kind.from_config(config)
    for name, module in list(network.named_modules()):
        if type(module).__name__.endswith(("MLPPredictionHead", "BoxPredictionHead")):
            module.register_forward_hook(_again_in_fp32)
        if type(module).__name__.endswith("FrozenBatchNorm2d"):  # Detectron2's takes one pass
            network.set_submodule(name, FrozenBatchNorm2d(len(module.weight)))
    return network.eval()


@META_ARCH_REGISTRY.register()
class TransformersDetector(nn.Module):
    """Every family gives, for each query, a box in shares of the image and a row of logits. Those
    stand for the classes or, where it is prompted with a caption, for that caption's tokens."""

    pixel_mean: Tensor
    pixel_std: Tensor
    members: Tensor  # (K, C): the logits of each class

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        options = cfg.MODEL.TRANSFORMERS
        self.prompt: dict[str, list[list[int]]] = json.loads(options.PROMPT or "{}")
        self.network = _build_network(options, open_vocabulary=bool(self.prompt))
        members = torch.zeros(len(options.COLUMNS), max(map(max, options.COLUMNS)) + 1)
        for row, columns in zip(members, options.COLUMNS, strict=True):
            row[columns] = 1
        self.register_buffer("members", members, persistent=False)
        for name, values in (
            ("pixel_mean", cfg.MODEL.PIXEL_MEAN),
            ("pixel_std", cfg.MODEL.PIXEL_STD),
        ):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)
        self.input_size = tuple(options.INPUT_SIZE)
        self.pad_to_square = options.PAD_TO_SQUARE
        self.augmentations: list[str] = options.TEST_AUGMENTATIONS
        for name in self.augmentations:
            require_choice("MODEL.TRANSFORMERS.TEST_AUGMENTATIONS", name, AUGMENTATIONS)
        self.score_thresh = options.SCORE_THRESH_TEST
        self.nms_thresh = options.NMS_THRESH_TEST
        self.max_detections = cfg.TEST.DETECTIONS_PER_IMAGE

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def train(self, mode: bool = True) -> Self:
        """The network trains without dropout or batch statistics, which small batches upset."""
        super().train(mode)
        self.network.eval()
        return self

    def preprocess_image(self, batched_inputs: list[dict[str, Any]]) -> ImageList:
        """Images of one size, or of any where the family has an input size of its own."""
        images = [record["image"].to(self.device) for record in batched_inputs]
        pixels = torch.cat([self._to_input_size(image[None].float()) for image in images])
        return ImageList(pixels, [(image.shape[1], image.shape[2]) for image in images])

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
        pixels = (pixels - self.pixel_mean) / self.pixel_std
        said = self.network(pixel_values=pixels, **prompt)
        return said.logits, said.pred_boxes

    def has_background(self, logits: Tensor) -> bool:
        """Whether the classes compete in a softmax, as in DETR."""
        return not self.prompt and logits.shape[2] > self.network.config.num_labels

    def decode(self, logits: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Scores (N, Q, K), and corners (N, Q, 4) in shares of the input."""
        used, corners = self.members.shape[1], box_convert(boxes.float(), "cxcywh", "xyxy")
        if self.has_background(logits):
            return logits.float().softmax(dim=2)[..., :used] @ self.members.T, corners
        return (logits[..., None, :used].float().sigmoid() * self.members).amax(dim=3), corners

    def best(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> Found:
        """Of one image's candidates, those to keep, best first."""
        boxes, scores, labels = (
            each[scores > self.score_thresh] for each in (boxes, scores, labels)
        )
        kept = batched_nms(boxes, scores, labels, self.nms_thresh)[: self.max_detections]
        return boxes[kept], scores[kept], labels[kept]

    def candidates(self, logits: Tensor, boxes: Tensor) -> list[Found]:
        found = []
        for scores, corners in zip(
            *(each.unbind() for each in self.decode(logits, boxes)), strict=True
        ):
            rows, labels = (scores > self.score_thresh).nonzero().unbind(1)
            found.append((corners[rows], scores[rows, labels], labels))
        return found

    def search(
        self, pixels: Tensor, queries: Callable[[Tensor], tuple[Tensor, Tensor]]
    ) -> list[Found]:
        """The candidates in preprocessed images. `queries` runs the network on each view."""
        if not self.augmentations:
            return self.candidates(*queries(pixels))

        def network(view: Tensor) -> tuple[Tensor, Tensor]:
            if self.input_size:
                view = F.interpolate(view, self.input_size, mode="bilinear")
            return self.decode(*queries(view))

        return detect_augmented(network, pixels, self.augmentations, self.max_detections)

    def detections(self, images: ImageList, candidates: list[Found]) -> list[Instances]:
        found = []
        for size, own in zip(images.image_sizes, candidates, strict=True):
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
            (found,) = self.detections(images, self.search(images.tensor, self.queries))
            height, width = images.image_sizes[0]
            size = record.get("height", height), record.get("width", width)
            results.append({"instances": detector_postprocess(found, *size)})
        return results
