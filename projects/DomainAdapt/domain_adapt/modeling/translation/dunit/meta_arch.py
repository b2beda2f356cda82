"""The meta-architecture of a stage that trains DUNIT."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY

from ....errors import InputError
from ...meta_arch import DomainAdaptiveDetector
from .training import Translation
from .translator import Translator


@META_ARCH_REGISTRY.register()
class DUNIT(DomainAdaptiveDetector):
    """A detector and a translator between the domains, trained together."""

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        sides = [*cfg.INPUT.TRAIN_SIZE, cfg.MODEL.DUNIT.CROP_SIZE]
        if any(side % 4 or side < 8 for side in sides):
            raise InputError(
                "DUNIT needs multiples of 4 in INPUT.TRAIN_SIZE and MODEL.DUNIT.CROP_SIZE."
            )
        parts = super().from_config(cfg)
        parts["terms"]["Translation"] = Translation(cfg, parts["detector"])
        return parts

    @property
    def translator(self) -> Translator:
        return self.terms["Translation"].translator
