"""The domain shifters of Diversify and Match (Kim et al., 2019): CycleGANs, each under its own
constraints, and so each with a look of its own."""

from collections import Counter
from typing import Any

from detectron2.config import CfgNode
from torch import Tensor, nn

from ...config.io import derive
from ..detectors import Detector
from ..terms import Step, Term
from .cyclegan import CycleGAN

# Colour preservation is CycleGAN's identity loss, and reconstruction is its cycle.
CONSTRAINTS: dict[str, dict[str, float]] = {
    "color": {"ADAPT.TRANSLATION.CROSS_CYCLE": 0.0},
    "reconstruction": {"ADAPT.TRANSLATION.IDENTITY": 0.0},
    "both": {},
}


class DomainShifters(Term):
    needs_features = False
    needs_colors = True

    def __init__(self, cfg: CfgNode, detector: Detector) -> None:
        super().__init__()
        self.shifters: Any = nn.ModuleList()
        for name, weights in CONSTRAINTS.items():
            shifter = CycleGAN(derive(cfg, weights), detector)
            shifter.log_name = f"{name}_"
            self.shifters.append(shifter)

    @staticmethod
    def network(cfg: CfgNode) -> nn.ModuleList:
        return nn.ModuleList(CycleGAN.network(cfg) for _ in CONSTRAINTS)

    @property
    def translator(self) -> nn.ModuleList:
        return nn.ModuleList(shifter.translator for shifter in self.shifters)

    def forward(self, step: Step) -> dict[str, Tensor]:
        losses: Any = Counter()
        for shifter in self.shifters:
            losses.update(shifter(step))
        return dict(losses)
