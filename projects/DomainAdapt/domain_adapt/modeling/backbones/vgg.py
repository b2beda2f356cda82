"""SSD's trunk: VGG-16 with its classifier turned into convolutions, and four extra stages."""

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from .timm_models import create_timm_model

_VGG_BLOCKS = [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]  # width, convolutions
_EXTRA_BLOCKS = [(512, 2, 1), (256, 2, 1), (256, 1, 0), (256, 1, 0)]  # width, stride, padding
_STRIDES = {
    "conv3_2": 4,
    "conv4_3": 8,
    "conv7": 16,
    "conv8_2": 32,
    "conv9_2": 64,
    "conv10_2": 100,
    "conv11_2": 300,
}


class SSDVGG16(Backbone):
    """Layers and maps have the names of the SSD paper. Maps are taken after the ReLU."""

    def __init__(self) -> None:
        super().__init__()
        channels = 3
        for block, (width, depth) in enumerate(_VGG_BLOCKS, 1):
            for layer in range(1, depth + 1):
                self.add_module(f"conv{block}_{layer}", nn.Conv2d(channels, width, 3, padding=1))
                channels = width
            pool = nn.MaxPool2d(2, ceil_mode=True) if block < 5 else nn.MaxPool2d(3, 1, 1)
            self.add_module(f"pool{block}", pool)
        self.conv6 = nn.Conv2d(512, 1024, 3, padding=6, dilation=6)
        self.conv7 = nn.Conv2d(1024, 1024, 1)
        channels = 1024
        for block, (width, stride, padding) in enumerate(_EXTRA_BLOCKS, 8):
            self.add_module(f"conv{block}_1", nn.Conv2d(channels, width // 2, 1))
            self.add_module(f"conv{block}_2", nn.Conv2d(width // 2, width, 3, stride, padding))
            channels = width

        for name, parameter in self.named_parameters():
            (nn.init.zeros_ if name.endswith("bias") else nn.init.kaiming_normal_)(parameter)

    @torch.no_grad()
    def load_classifier(self, vgg: nn.Module) -> None:
        """Copies timm's VGG-16. conv6 and conv7 take a regular sample of fc6 and fc7."""
        *features, fc6, fc7 = [layer for layer in vgg.modules() if isinstance(layer, nn.Conv2d)]
        weights = [(layer.weight, layer.state_dict()["bias"]) for layer in features]
        weights.append((fc6.weight[::4, :, ::3, ::3], fc6.state_dict()["bias"][::4]))
        weights.append((fc7.weight[::4, ::4], fc7.state_dict()["bias"][::4]))
        ours = [layer for layer in self.children() if isinstance(layer, nn.Conv2d)]
        for layer, (weight, bias) in zip(ours, weights, strict=False):
            layer.load_state_dict({"weight": weight, "bias": bias})

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps, current = {}, images
        for name, layer in self.named_children():
            current = layer(current)
            if isinstance(layer, nn.Conv2d):
                current = F.relu_(current)
            if name in _STRIDES:
                maps[name] = current
        return maps

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {
            name: ShapeSpec(channels=getattr(self, name).out_channels, stride=stride)
            for name, stride in _STRIDES.items()
        }


@BACKBONE_REGISTRY.register()
def build_ssd_vgg16_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> SSDVGG16:
    backbone = SSDVGG16()
    options = cfg.MODEL.TIMM
    if options.PRETRAINED:
        vgg = create_timm_model(options.NAME, pretrained=True, folder=options.FOLDER)
        backbone.load_classifier(vgg)
    return backbone
