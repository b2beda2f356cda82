"""A frozen vision transformer, such as DINOv2, under a small pyramid that learns."""

import hashlib
from typing import Any, Self

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from .timm_models import create_timm_model

_STRIDE = 16  # images are resized so that this many of their pixels make a patch
_CACHE_BYTES = 2**30


class FrozenViT(Backbone):
    """Gives p3 to p7. In training on a CPU, it remembers the features of the images it has seen."""

    def __init__(self, network: Any, channels: int) -> None:
        super().__init__()
        self.network = network.requires_grad_(False).eval()
        self.finest = nn.ConvTranspose2d(network.embed_dim, channels, 2, stride=2)
        self.lateral = nn.Conv2d(network.embed_dim, channels, 1)
        self.context = nn.Conv2d(channels, channels, 3, padding=1)
        self.coarser = nn.ModuleList(nn.Conv2d(channels, channels, 3, 2, 1) for _ in range(3))
        self._out_features = [f"p{level}" for level in range(3, 8)]
        self._out_feature_strides = {f"p{level}": 2**level for level in range(3, 8)}
        self._out_feature_channels = dict.fromkeys(self._out_features, channels)
        self._seen: dict[bytes, Tensor] = {}

    @property
    def size_divisibility(self) -> int:
        return _STRIDE

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.eval()
        return self

    def _encode(self, images: Tensor) -> Tensor:
        for block in self.network.blocks:  # in bf16 on a CPU, the fused kernel is the slower one
            block.attn.fused_attn = not torch.is_autocast_enabled("cpu")
        patch = self.network.patch_embed.patch_size[0]
        grid = [side // _STRIDE for side in images.shape[2:]]
        resized = F.interpolate(images, [patch * cells for cells in grid], mode="bilinear")
        tokens = self.network.forward_features(resized)[:, self.network.num_prefix_tokens :]
        return tokens.unflatten(1, grid).half()

    def _recall(self, image: Tensor) -> Tensor:
        key = hashlib.sha256(image.permute(1, 2, 0).contiguous().numpy()).digest()
        if (tokens := self._seen.get(key)) is None:
            tokens = self._seen[key] = self._encode(image[None])
            if len(self._seen) * tokens.nbytes > _CACHE_BYTES:
                del self._seen[next(iter(self._seen))]
        return tokens.float()

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        remembers = self.training and images.is_cpu
        tokens = torch.cat([*map(self._recall, images)]) if remembers else self._encode(images)
        maps = F.dropout2d(tokens.permute(0, 3, 1, 2).float(), 0.2, self.training)
        p4 = self.lateral(maps)
        p4 = p4 + self.context(p4.relu())
        levels = [self.finest(maps) + F.interpolate(p4, scale_factor=2, mode="bilinear"), p4]
        for halve in self.coarser:
            levels.append(halve(levels[-1].relu()))
        return dict(zip(self._out_features, levels, strict=True))


@BACKBONE_REGISTRY.register()
def build_frozen_vit_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FrozenViT:
    options = cfg.MODEL.TIMM
    network = create_timm_model(
        options.NAME, pretrained=options.PRETRAINED, folder=options.FOLDER, dynamic_img_size=True
    )
    return FrozenViT(network, cfg.MODEL.FPN.OUT_CHANNELS)
