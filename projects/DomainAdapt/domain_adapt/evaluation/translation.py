"""Metrics of translated images: quality (IS), diversity (CIS, LPIPS) and likeness (KID)."""

from collections.abc import Iterable
from itertools import islice, pairwise
from typing import Any

import lpips
import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor
from torchmetrics.image.kid import poly_mmd

from ..modeling.backbones.timm_models import create_timm_model


def _exp_mean_kl(scores: Tensor, reference: Tensor) -> float:
    kl = torch.xlogy(scores, scores) - torch.xlogy(scores, reference)
    return kl.sum(dim=-1).mean().exp().item()


def inception_score(scores: Tensor) -> float:
    """From class distributions (inputs, styles, K), against the mean over all outputs."""
    return _exp_mean_kl(scores, scores.mean(dim=(0, 1)))


def conditional_inception_score(scores: Tensor) -> float:
    """The same against the mean over one input's outputs, so 1 where style changes nothing."""
    return _exp_mean_kl(scores, scores.mean(dim=1, keepdim=True))


def kernel_inception_distance(first: Tensor, second: Tensor) -> float:
    """Unbiased squared MMD under the cubic kernel, between two sets of features (N, 2048)."""
    count = min(len(first), len(second))
    return poly_mmd(first[:count].double(), second[:count].double()).item()


def _as_batch(images: Iterable[Image.Image]) -> Tensor:
    return (
        torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2)
        / 255
    )


class Inception:
    def __init__(self, device: str) -> None:
        self.network = create_timm_model("inception_v3.tv_in1k", pretrained=True).eval().to(device)
        config = timm.data.resolve_model_data_config(self.network)
        self.mean, self.std = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
        self.device = device

    @torch.no_grad()
    def __call__(self, images: Iterable[Image.Image]) -> tuple[Tensor, Tensor]:
        """Pooled features (N, 2048), and class distributions (N, 1000)."""
        resized, parts = (
            (image.resize((299, 299), Image.Resampling.BILINEAR) for image in images),
            [],
        )
        while batch := list(islice(resized, 16)):
            maps = self.network.forward_features(
                ((_as_batch(batch) - self.mean) / self.std).to(self.device)
            )
            parts.append(self.network.forward_head(maps, pre_logits=True))
        features = torch.cat(parts)
        return features.cpu(), self.network.fc(features).double().softmax(dim=1).cpu()


class Diversity:
    """LPIPS on VGG-16, whose weights come from the hub: the package's own download is elsewhere."""

    def __init__(self, device: str) -> None:
        self.network: Any = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
        vgg = create_timm_model("vgg16.tv_in1k", pretrained=True).features.state_dict()
        trunk = self.network.net
        trunk.load_state_dict({key: vgg[key.partition(".")[2]] for key in trunk.state_dict()})
        self.network.eval().to(device)
        self.device = device

    @torch.no_grad()
    def __call__(self, images: Iterable[Image.Image]) -> float:
        """The mean distance between each image and the next, at 256 pixels or fewer."""
        small = (
            image.resize(np.clip(image.size, 32, 256).tolist(), Image.Resampling.BILINEAR)
            for image in images
        )
        batches = (2 * _as_batch([image]).to(self.device) - 1 for image in small)
        return float(np.mean([self.network(*pair).item() for pair in pairwise(batches)]))
