"""Sets to train on that are made of two others."""

from dataclasses import replace

import numpy as np

from .image_set import ImageSet, concatenate


def mix_domains(source: ImageSet, other: ImageSet, other_share: float) -> ImageSet:
    """The source with a pseudo-labelled or translated set, each repeated to make up its share."""
    parts = [(source, 1 - other_share), (other, other_share)]
    parts = [(part, share) for part, share in parts if share]
    total = max(len(part) / share for part, share in parts)
    repeated = [
        part.take(np.sort(np.arange(round(total * own)) % len(part))) for part, own in parts
    ]
    return concatenate(repeated)


def with_layouts_of(source: ImageSet, target: ImageSet) -> ImageSet:
    """The target, each image with the boxes of some source image. They mark no objects. Crops
    follow them, so that a discriminator cannot tell the domains by how they are cropped."""
    lenders = source.take(np.random.default_rng(0).integers(len(source), size=len(target)))
    boxes = lenders.boxes
    boxes["xyxy"] *= np.tile(target.sizes / lenders.sizes, 2)[boxes["image"]]
    return replace(target, class_names=source.class_names, boxes=boxes)
