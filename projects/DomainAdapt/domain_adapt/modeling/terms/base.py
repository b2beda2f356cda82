"""What an adaptation term is, and what it is given."""

from dataclasses import dataclass, field

from detectron2.utils.events import get_event_storage
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from ..detectors import Detector, Outputs, Records

TERM_REGISTRY = Registry("ADAPT_TERM")  # an entry is called as entry(cfg, detector)
DOMAINS = ("source", "target")


@dataclass
class Step:
    """One training step. The detector runs once on each view, however many terms ask for it."""

    detector: Detector
    records: dict[str, Records]
    progress: float
    _outputs: dict[str, Outputs] = field(default_factory=dict)

    def outputs(self, view: str) -> Outputs:
        if view not in self._outputs:
            self._outputs[view] = self.detector(self.records[view])
        return self._outputs[view]

    def features(self, view: str, name: str) -> Tensor:
        """(N, C, H, W), in the precision that the network ran in."""
        return self.outputs(view).features[name]

    def class_logits(self, view: str, level: str) -> Tensor:
        """(N, H * W, A, K + 1) in fp32, the background last."""
        return self.detector.class_logits(self.outputs(view), level)

    def log(self, name: str, value: Tensor) -> None:
        get_event_storage().put_scalar(name, value.item(), smoothing_hint=False)


class Term(nn.Module):
    """A part of a method. All that it remembers belongs in parameters and buffers."""

    views: tuple[str, ...] = DOMAINS

    def forward(self, step: Step) -> dict[str, Tensor]:
        """Weighted losses, under names that start with `loss_`."""
        raise NotImplementedError
