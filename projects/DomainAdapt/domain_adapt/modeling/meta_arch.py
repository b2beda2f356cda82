"""The meta-architecture that trains a detector together with a list of adaptation terms."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from ..plugins import look_up
from .detectors import DETECTORS, Detector, Records
from .terms import TERM_REGISTRY, Step, Supervised, Term


@META_ARCH_REGISTRY.register()
class DomainAdaptiveDetector(nn.Module):
    """The sum of its terms. With the supervised one alone, this is ordinary training."""

    @configurable
    def __init__(self, *, detector: Detector, terms: dict[str, Term]) -> None:
        super().__init__()
        self.detector = detector
        self.terms: Any = nn.ModuleDict(terms)
        self.logged: dict[str, Tensor] = {}  # by the last step
        self.views = sorted({view for term in terms.values() for view in term.views})
        readers = (term for term in terms.values() if term.needs_features)
        self.detected_views = sorted({view for term in readers for view in term.views})

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        kinds = {name: look_up("ADAPT.TERMS", name, TERM_REGISTRY) for name in cfg.ADAPT.TERMS}
        detector = look_up("MODEL.DETECTOR", cfg.MODEL.DETECTOR, DETECTORS)(cfg)
        terms = {"Supervised": Supervised("mixed" if cfg.ADAPT.LABELLED_TARGET else "source")}
        terms |= {name: kind(cfg, detector) for name, kind in kinds.items()}
        return {"detector": detector, "terms": terms}

    def forward(
        self,
        inputs: dict[str, Records] | Records,
        progress: float = 1.0,
        part_of: dict[str, Records] | None = None,
    ) -> Any:
        """In training, takes records by view and returns named, weighted losses. Otherwise it
        takes and returns what any Detectron2 detector does.

        Args:
            progress: the share of the stage that is done.
            part_of: the whole batch, where gradients are accumulated over parts of it.
        """
        if isinstance(inputs, list):
            return [{"instances": found} for found in self.detector.detect(inputs)]
        step = Step(self.detector, inputs, self.detected_views, progress, part_of)
        losses: dict[str, Tensor] = {}
        for term in self.terms.values():
            losses |= term(step)
        self.logged = step.logged
        return losses
