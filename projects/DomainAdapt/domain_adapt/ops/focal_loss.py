"""RetinaNet's class loss (Lin et al., 2017), with soft targets (Li et al., 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor


def focal_loss(
    logits: Tensor,
    labels: Tensor,
    targets: Tensor,
    alpha: float,
    gamma: float,
    labelled: Tensor | None = None,
) -> Tensor:
    """The sum of a * |y - p| ** gamma * cross-entropy, over anchors and classes.

    All but one class of an anchor have y = 0. So every logit is first scored as background, which
    takes few passes and no one-hot tensor, and then each object's own logit is put right.

    Args:
        logits: (N, R, K).
        labels: (N, R), each a class, K for background, or -1 to ignore.
        targets: (N, R), the y of each object's own class.
        alpha: `a` for that class; the others have 1 - alpha. Below 0, `a` is 1 for all.
        labelled: (N, K), the classes that each image is background for; all by default.
    """

    def as_background(x: Tensor) -> Tensor:
        return x.sigmoid().pow(gamma) * F.softplus(x)

    own_weight, other_weight = (alpha, 1 - alpha) if alpha >= 0 else (1.0, 1.0)
    positive = (labels >= 0) & (labels < logits.shape[2])
    own = logits.gather(2, (labels * positive)[..., None])[..., 0]
    # The floor keeps the gradient finite at y = p, for a gamma under 1.
    focus = (targets - own.sigmoid()).abs().clamp(min=torch.finfo(own.dtype).tiny).pow(gamma)
    objects = focus * F.binary_cross_entropy_with_logits(own, targets, reduction="none")
    absent, counted = as_background(logits), positive
    if labelled is not None:
        absent = absent * labelled[:, None]
        counted = positive & labelled.gather(1, labels * positive)
    others = absent.sum(dim=2) * (labels >= 0) - as_background(own) * counted
    return (own_weight * objects * positive + other_weight * others).sum()
