"""The source and the pseudo-labelled target as one set to train on."""

import numpy as np

from .image_set import ImageSet, concatenate


def mix_domains(source: ImageSet, pseudo_labelled: ImageSet, target_share: float) -> ImageSet:
    """Each part is repeated to make up its share."""
    parts = (source, 1 - target_share), (pseudo_labelled, target_share)
    total = max(len(part) / share for part, share in parts)
    repeated = [
        part.take(np.sort(np.arange(round(total * own)) % len(part))) for part, own in parts
    ]
    return concatenate(repeated)
