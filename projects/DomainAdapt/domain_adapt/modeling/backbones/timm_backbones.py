"""timm's networks as Detectron2 backbones."""

from collections.abc import Sequence
from typing import Any, Self

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool, LastLevelP6P7
from torch import Tensor, nn

from .timm_models import create_feature_network, feature_maps, map_names


class TimmBackbone(Backbone):
    """Gives a network's maps under Detectron2's names: res2 at stride 4 to res5 at stride 32.

    Batch norm is frozen, as is usual in detection, and so are the maps up to res<freeze_at>.
    """

    def __init__(self, network: Any, freeze_at: int) -> None:
        super().__init__()
        self.network = network
        maps = network.feature_info.get_dicts()
        self._names = map_names(network)
        self._shapes = {
            name: ShapeSpec(channels=entry["num_chs"], stride=entry["reduction"])
            for name, entry in zip(self._names, maps, strict=True)
        }
        for norm in self._batch_norms():
            norm.requires_grad_(False)
        if frozen := [entry["module"] for entry in maps if entry["reduction"] <= 2**freeze_at]:
            self._freeze_through(frozen[-1])
        self.train()

    def _batch_norms(self) -> list[nn.Module]:
        return [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]

    def _freeze_through(self, last: str) -> None:
        # timm flattens some networks' containers, which turns stages.1 into stages_1.
        names = [name.replace(".", "_") for name, _ in self.network.named_modules()]
        modules = list(self.network.modules())
        position = names.index(last.replace(".", "_"))
        for module in [*modules[:position], *modules[position].modules()]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self._batch_norms():
            norm.eval()
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return dict(zip(self._names, feature_maps(self.network, images), strict=True))

    def output_shape(self) -> dict[str, ShapeSpec]:
        return self._shapes


def _trunk(cfg: CfgNode, pyramid: Sequence[str] = ()) -> TimmBackbone:
    options = cfg.MODEL.TIMM
    network = create_feature_network(
        options.NAME, pyramid=pyramid, pretrained=options.PRETRAINED, folder=options.FOLDER
    )
    return TimmBackbone(network, cfg.MODEL.BACKBONE.FREEZE_AT)


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmBackbone:
    return _trunk(cfg)


def _fpn(cfg: CfgNode, top_block: nn.Module) -> FPN:
    fpn, trunk = cfg.MODEL.FPN, _trunk(cfg, cfg.MODEL.FPN.IN_FEATURES)
    return FPN(trunk, fpn.IN_FEATURES, fpn.OUT_CHANNELS, fpn.NORM, top_block, fpn.FUSE_TYPE)


@BACKBONE_REGISTRY.register()
def build_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    return _fpn(cfg, LastLevelMaxPool())


@BACKBONE_REGISTRY.register()
def build_retinanet_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    channels = cfg.MODEL.FPN.OUT_CHANNELS
    return _fpn(cfg, LastLevelP6P7(channels, channels, in_feature="p5"))
