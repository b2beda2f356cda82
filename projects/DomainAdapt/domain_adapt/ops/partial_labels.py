"""Images that were labelled for some classes only. The others are not background in them."""

from typing import Any

import torch
from torch import Tensor


def labelled_classes(records: list[dict[str, Any]], device: torch.device) -> Tensor | None:
    """(N, K), or None where every image was labelled for every class."""
    if "labelled_classes" not in records[0]:
        return None
    return torch.stack([record["labelled_classes"] for record in records]).to(device)


def merge_into_background(logits: Tensor, labels: Tensor, labelled: Tensor) -> Tensor:
    """Softmax logits whose cross-entropy on a background row is that of "background, or a class
    that nobody looked for": the marginal loss (Shi et al., 2021).

    Args:
        logits: (..., K + 1), the background last.
        labels: (...).
        labelled: (..., K).
    """
    classes, background = logits[..., :-1], logits[..., -1:]
    merged = ~labelled & (labels == classes.shape[-1])[..., None]
    never = torch.finfo(logits.dtype).min / 2
    either = torch.cat([classes.masked_fill(~merged, never), background], dim=-1)
    return torch.cat([classes.masked_fill(merged, never), either.logsumexp(-1, True)], dim=-1)
