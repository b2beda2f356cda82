"""What an adaptation term is, and what it is given."""

import torch
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from .detectors import Detector, Outputs, Records, require_dense

TERM_REGISTRY = Registry("ADAPT_TERM")  # an entry is called as entry(cfg, detector)
DOMAINS = ("source", "target")
ACCURACY = "accuracy/"  # starts the name that a discriminator's is logged under


class _OutputsByView(dict[str, Outputs]):
    """A view that was not detected with the others gets a pass of its own when it is asked for."""

    def __init__(self, detector: Detector, records: dict[str, Records]) -> None:
        self.detector, self.records = detector, records

    def __missing__(self, view: str) -> Outputs:
        return self.setdefault(view, self.detector(self.records[view]))


class Step:
    """One training step. The backbone runs once, on the views in `detected` together.

    The view `source` holds source images alone. Pseudo-labelled ones come only in `mixed`.
    """

    def __init__(
        self,
        detector: Detector,
        records: dict[str, Records],
        detected: list[str],
        progress: float,
        part_of: dict[str, Records] | None = None,
    ) -> None:
        self.whole_batch = part_of or records  # more than `records`, with SOLVER.ACCUMULATE
        self.detector = detector
        self.records = records
        self.progress = progress
        self.logged: dict[str, Tensor] = {}
        together = detector([record for view in detected for record in records[view]])
        parts = together.split([len(records[view]) for view in detected])
        self.outputs = _OutputsByView(detector, records)
        self.outputs.update(zip(detected, parts, strict=True))

    def features(self, view: str, name: str) -> Tensor:
        """(N, C, H, W), in the precision that the network ran in."""
        return self.outputs[view].features[name]

    def class_logits(self, view: str, level: str) -> Tensor:
        """(N, H * W, A, K + 1) in fp32, the background last."""
        return require_dense(self.detector).class_logits(self.outputs[view], level)

    def detection_loss(self, view: str) -> Tensor:
        """The sum of the detector's losses on a further labelled view."""
        losses = self.detector.losses(self.outputs[view], self.records[view], pseudo=True)
        return torch.stack(list(losses.values())).sum()

    def log(self, name: str, value: Tensor) -> None:
        """The trainer reads these with the losses, so that a GPU is waited for once."""
        self.logged[name] = value.detach().float()

    def log_accuracy(self, discriminator: str, above: Tensor, below: Tensor) -> None:
        """From the logits that should be `above` 0, and `below` it. A dead one stays at 0.5."""
        right = (above > 0).float().mean() + (below <= 0).float().mean()
        self.log(ACCURACY + discriminator, right / 2)


class Term(nn.Module):
    """A part of a method. All that it remembers belongs in parameters and buffers."""

    views: tuple[str, ...] = DOMAINS
    needs_features = True  # False for a term that reads only the views' images
    needs_colors = False  # True gives each record the `colors` of its whole image

    def forward(self, step: Step) -> dict[str, Tensor]:
        """Weighted losses, under names that start with `loss_`."""
        raise NotImplementedError

    def before_training(self, detector: Detector) -> None:
        """Called once the detector has the weights that the stage starts from."""

    def before_update(self) -> None:
        """Called once the step's gradients are complete."""

    def after_step(self, detector: Detector) -> None:
        """Called once the optimiser has changed the detector."""


class Supervised(Term):
    """The detector's own losses, which every method has."""

    def __init__(self, view: str) -> None:
        super().__init__()
        self.views = (view,)

    def forward(self, step: Step) -> dict[str, Tensor]:
        (view,) = self.views
        outputs, records = step.outputs[view], step.records[view]
        return step.detector.losses(outputs, records, part_of=step.whole_batch[view])
