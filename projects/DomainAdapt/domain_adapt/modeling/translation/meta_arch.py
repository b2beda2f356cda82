"""The meta-architecture of a stage that trains a translator."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import nn

from ...errors import InputError, require_choice
from ..meta_arch import DomainAdaptiveDetector
from .cyclegan import CycleGAN
from .dunit import DUNIT
from .munit import INIT, MUNIT
from .shifters import DomainShifters
from .unit import UNIT

# By the name that ADAPT.TRANSLATOR gives, the term that trains it.
TRANSLATIONS: dict[str, Any] = {
    "CycleGANTranslator": CycleGAN,
    "DomainShifters": DomainShifters,
    "DUNITTranslator": DUNIT,
    "INITTranslator": INIT,
    "MUNITTranslator": MUNIT,
    "UNITTranslator": UNIT,
}


@META_ARCH_REGISTRY.register()
class JointTranslation(DomainAdaptiveDetector):
    """A detector and a translator between the domains, trained together."""

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        require_choice("ADAPT.TRANSLATOR", cfg.ADAPT.TRANSLATOR, TRANSLATIONS)
        sides = [*cfg.INPUT.TRAIN_SIZE, cfg.MODEL.DUNIT.CROP_SIZE]
        if any(side % 4 or side < 8 for side in sides):
            raise InputError(
                "A translator needs multiples of 4 in INPUT.TRAIN_SIZE and MODEL.DUNIT.CROP_SIZE."
            )
        parts = super().from_config(cfg)
        parts["terms"]["Translation"] = TRANSLATIONS[cfg.ADAPT.TRANSLATOR](cfg, parts["detector"])
        return parts

    @property
    def translator(self) -> nn.Module:
        return self.terms["Translation"].translator
