"""Detections and attention maps, drawn on their images."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from detectron2.structures import Instances
from PIL import Image, ImageDraw, ImageFont

from ..checkpoint.building import Trained
from ..data.loading import inference_record
from ..modeling import Step
from ..modeling.i3net.copm import ExactFusion, PatternMatching


def class_color(label: int) -> tuple[int, ...]:
    golden_angle = 0.382  # of a turn: keeps any number of hues apart
    return tuple(
        round(255 * x) for x in colorsys.hsv_to_rgb((0.13 + label * golden_angle) % 1, 0.7, 1)
    )


def draw_detections(
    image: Image.Image,
    found: Instances,
    class_names: Sequence[str],
    thresholds: np.ndarray,
) -> Image.Image:
    """A copy of `image`, which may be a resized one, with boxes and captions."""
    image = image.copy()
    draw, size = ImageDraw.Draw(image), max(10, min(image.size) // 40)
    font = ImageFont.load_default(size)
    found = found.to("cpu")
    found = found[found.scores >= torch.from_numpy(thresholds)[found.pred_classes]]
    found.pred_boxes.scale(image.width / found.image_size[1], image.height / found.image_size[0])
    rows = zip(
        found.scores.tolist(),
        found.pred_classes.tolist(),
        found.pred_boxes.tensor.tolist(),
        strict=True,
    )
    for score, label, box in sorted(rows):  # the best on top
        caption, corner = (
            f"{class_names[label]} {score:.2f}".removesuffix(" inf"),  # a true box has no score
            (box[0] + 1, max(0, box[1] - size - 2)),
        )
        draw.rectangle(box, outline=class_color(label), width=max(2, size // 6))
        left, top, right, bottom = draw.textbbox(corner, caption, font)
        draw.rectangle((left - 1, top - 1, right + 1, bottom + 1), class_color(label))
        draw.text(corner, caption, "black", font)
    return image


@torch.no_grad()
def draw_attention(trained: Trained, image: Image.Image) -> Image.Image:
    """I³Net's class-aware attention (Eq. 7) over `image`, for any one-stage detector."""
    level, records = trained.cfg.ADAPT.PATTERN.IN_FEATURE, [inference_record(trained.cfg, image)]
    term = PatternMatching(in_feature=level, fusion=ExactFusion(), distance="mse", weight=1.0)
    step = Step(trained.detector, {"target": records}, ["target"], 1.0)
    energy = term.attention(step, "target")[0].cpu().numpy()
    heat = cv2.applyColorMap(
        (255 * energy / max(energy.max(), 1e-12)).astype(np.uint8), cv2.COLORMAP_INFERNO
    )
    # The map also covers the padding, if the detector adds any.
    images = step.outputs["target"].images
    padded = trained.detector.model.backbone.size_divisibility
    shares = np.divide(images.image_sizes[0], images.tensor.shape[2:]) if padded else np.ones(2)
    rows, columns = shares * energy.shape
    overlay = Image.fromarray(heat[..., ::-1]).resize(
        image.size, Image.Resampling.BILINEAR, (0, 0, columns, rows)
    )
    return Image.blend(image, overlay, 0.65)
