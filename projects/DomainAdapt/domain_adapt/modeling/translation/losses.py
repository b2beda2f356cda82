"""The translators' losses."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor


def gan_loss(logits: Iterable[Tensor], label: float) -> Tensor:
    """Cross-entropy against one label: the mean within each scale, summed over the scales."""
    errors = [F.binary_cross_entropy_with_logits(x, torch.full_like(x, label)) for x in logits]
    return torch.stack(errors).sum()


def least_squares_gan_loss(logits: Iterable[Tensor], label: float) -> Tensor:
    """The same with LSGAN's squared error. Its score is 1/2 more than the logit, so that here too
    the border between real and fake is at 0."""
    return torch.stack([(scale + 0.5 - label).square().mean() for scale in logits]).sum()


def l1_sum(*pairs: tuple[Tensor, Tensor]) -> Tensor:
    return torch.stack([F.l1_loss(first.float(), second.float()) for first, second in pairs]).sum()


def content_kl(*contents: Tensor) -> Tensor:
    """Each code's mean square, added. At unit variance, that is all of the KL that can change."""
    return torch.stack([maps.float().square().mean() for maps in contents]).sum()


def style_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL from N(0, 1): summed over the dimensions of (N, 8), and averaged over the images."""
    return (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=1).mean() / 2


def mode_seeking_loss(images: tuple[Tensor, Tensor], styles: tuple[Tensor, Tensor]) -> Tensor:
    """DRIT++: large when different styles give alike images."""
    return 1 / (F.l1_loss(*images) / F.l1_loss(*styles) + 1e-5)


def instance_consistency_loss(
    real: tuple[Tensor, Tensor], translated: tuple[Tensor, Tensor]
) -> Tensor:
    """Eq. 1, as a mean over the anchors that score over 0.5 in both images.

    Each side is the anchors' boxes (N, R, 4), in shares of the image, and their scores (N, R).
    """
    positive = (real[1] > 0.5) & (translated[1] > 0.5)
    distances = (real[0].detach() - translated[0]).abs().sum(dim=2)
    return (distances * positive).sum() / positive.sum().clamp(min=1)
