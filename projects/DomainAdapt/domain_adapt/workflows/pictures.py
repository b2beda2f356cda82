"""Detections drawn on their images."""

import colorsys
from collections.abc import Sequence

from detectron2.structures import Instances
from PIL import Image, ImageDraw, ImageFont

SHOWN_SCORE = 0.3


def class_color(label: int) -> tuple[int, ...]:
    golden_angle = 0.382  # of a turn: keeps any number of hues apart
    return tuple(
        round(255 * x) for x in colorsys.hsv_to_rgb((0.13 + label * golden_angle) % 1, 0.7, 1)
    )


def draw_detections(
    image: Image.Image,
    found: Instances,
    class_names: Sequence[str],
    least_score: float = SHOWN_SCORE,
) -> Image.Image:
    """A copy of `image`, which may be a resized one, with boxes and captions."""
    image = image.copy()
    draw, size = ImageDraw.Draw(image), max(10, min(image.size) // 40)
    font = ImageFont.load_default(size)
    found = found[found.scores >= least_score].to("cpu")
    found.pred_boxes.scale(image.width / found.image_size[1], image.height / found.image_size[0])
    rows = zip(
        found.scores.tolist(),
        found.pred_classes.tolist(),
        found.pred_boxes.tensor.tolist(),
        strict=True,
    )
    for score, label, box in sorted(rows):  # the best on top
        caption, corner = (
            f"{class_names[label]} {score:.2f}",
            (box[0] + 1, max(0, box[1] - size - 2)),
        )
        draw.rectangle(box, outline=class_color(label), width=max(2, size // 6))
        left, top, right, bottom = draw.textbbox(corner, caption, font)
        draw.rectangle((left - 1, top - 1, right + 1, bottom + 1), class_color(label))
        draw.text(corner, caption, "black", font)
    return image
