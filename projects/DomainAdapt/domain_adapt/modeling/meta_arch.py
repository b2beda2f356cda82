"""The meta-architectures that train a detector together with a list of adaptation terms."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from ..errors import require_choice
from .detectors import DETECTORS, Detector, Records
from .dunit import Translation, Translator
from .terms import TERM_REGISTRY, Step, Term


@META_ARCH_REGISTRY.register()
class DomainAdaptiveDetector(nn.Module):
    """With no terms this is source-only training. With I³Net's, its losses sum to Eq. 14."""

    @configurable
    def __init__(self, *, detector: Detector, terms: dict[str, Term]) -> None:
        super().__init__()
        self.detector = detector
        self.terms: Any = nn.ModuleDict(terms)
        self.logged: dict[str, Tensor] = {}  # by the last step
        self.views = sorted({"source"}.union(*(term.views for term in terms.values())))
        detected = (term.views for term in terms.values() if term.needs_features)
        self.detected_views = sorted({"source"}.union(*detected))

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        require_choice("MODEL.DETECTOR", cfg.MODEL.DETECTOR, DETECTORS)
        detector = DETECTORS[cfg.MODEL.DETECTOR](cfg)
        terms = {name: TERM_REGISTRY.get(name)(cfg, detector) for name in cfg.ADAPT.TERMS}
        return {"detector": detector, "terms": terms}

    def forward(self, inputs: dict[str, Records] | Records, progress: float = 1.0) -> Any:
        """In training, takes records by view and returns named, weighted losses. Otherwise it
        takes and returns what any Detectron2 detector does.

        Args:
            progress: the share of the stage that is done.
        """
        if isinstance(inputs, list):
            return [{"instances": found} for found in self.detector.detect(inputs)]
        step = Step(self.detector, inputs, self.detected_views, progress)
        losses = self.detector.losses(step.outputs["source"], inputs["source"])
        for term in self.terms.values():
            losses |= term(step)
        self.logged = step.logged
        return losses


@META_ARCH_REGISTRY.register()
class DUNIT(DomainAdaptiveDetector):
    """A detector and a translator between the domains, trained together."""

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        parts = super().from_config(cfg)
        parts["terms"]["Translation"] = Translation(cfg, parts["detector"])
        return parts

    @property
    def translator(self) -> Translator:
        return self.terms["Translation"].translator
