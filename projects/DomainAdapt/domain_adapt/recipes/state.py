"""What the stages of a run hand to each other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from detectron2.config import CfgNode

from ..checkpoint.building import Trained, build_model, without_terms
from ..checkpoint.weights import Weights, read_weights
from ..config.io import Settings, derive
from ..data.image_set import ImageSet
from ..inference.translators import ImageTranslator
from ..labelling import SecondDetector
from ..labelling.trust import Trust
from .fitting_pretrained import is_pretrained
from .outside_labellers import OutsideLabellers
from .run_data import RunData
from .run_folder import Arrays, RunFolder
from .schedule import BURN_IN, Slot

GIVEN = "the given detector"  # beside the stages' names, which have no spaces
_MOST_HELD_OUT = 0.1  # of the source's images that have objects


@dataclass
class Round:
    """What is known of one round of self-training before it trains."""

    trust: Trust
    pseudo_labelled: ImageSet | None = None


@dataclass
class RunState:
    """It starts empty at every start. A resumed stage fills in its part from the run's folder."""

    cfg: CfgNode
    data: RunData
    folder: RunFolder
    initial: Weights
    outside: OutsideLabellers
    # Checks another run's config and data, and gives what trains its detector.
    prepare_run: Callable[[CfgNode, RunData], Callable[[], Trained]]
    # Detectors by name, in the order of their training: all, and those that may be the result.
    detectors: list[str] = field(default_factory=list)
    candidates: list[str] = field(default_factory=list)
    chosen: str = ""
    judgements: dict[str, dict[str, float]] = field(default_factory=dict)
    thresholds: list[float] = field(default_factory=list)  # the chosen one's
    # For the report: each stage's first step, who labelled, and where the result changed most.
    first_steps: dict[str, int] = field(default_factory=dict)
    labellers: dict[str, None] = field(default_factory=dict)
    most_changed: ImageSet | None = None
    found_there: dict[str, np.ndarray] = field(default_factory=dict)  # by detector
    to_label: tuple[ImageSet, np.ndarray] | None = None  # target images, and their detections
    tested: dict[str, np.ndarray] = field(default_factory=dict)  # detections in the first test set
    verdict: dict[str, str] = field(default_factory=dict)
    has_seen_target: bool = False
    stage_steps: list[int] = field(default_factory=list)  # by slot; a budget revises those to come
    deadline: float | None = None  # a time.monotonic(), where the budget is in minutes
    spent: set[str] = field(default_factory=set)  # slots whose budget went to something else
    round: Round | None = None
    outside_labels: Arrays | None = None  # their `ap50`, the target's `rows`, and each one's table
    trained_labellers: list[SecondDetector] | None = None  # None until that has been decided
    translator_weights: Weights | None = None
    translator: ImageTranslator | None = None
    translated_from: ImageSet | None = None  # the source, or the part of it that was redrawn
    translated: list[ImageSet] = field(default_factory=list)  # its copies, one a drawn domain

    def weights(self, name: str | None = None) -> Weights:
        """Those of a detector, or of the latest."""
        name = name or [GIVEN, *self.detectors][-1]
        if name == GIVEN:
            return self.initial
        return read_weights(str(self.folder.stage_detector(name)))

    def detector(self, name: str | None = None, *, one_pass: bool = False) -> Trained:
        """With `one_pass`, it has none of its own test-time augmentation."""
        changes: Settings = {"MODEL.TRANSFORMERS.TEST_AUGMENTATIONS": []} if one_pass else {}
        if name == self.chosen and self.thresholds:
            changes["MODEL.THRESHOLDS"] = self.thresholds
        cfg = derive(self.cfg, changes)
        model = build_model(without_terms(cfg), self.data.class_names, self.weights(name))
        return Trained(cfg, model.detector, self.data.class_names)

    def steps_of(self, slot: Slot) -> range:
        start = sum(self.stage_steps[: slot.position])
        return range(start, start + self.stage_steps[slot.position])

    @property
    def before(self) -> str | None:
        """The user's own detector, or else the one at the end of burn-in."""
        return self.detectors[0] if self.detectors[0] in (GIVEN, BURN_IN) else None

    @property
    def guards_its_start(self) -> bool:
        """Whether the run starts from a pretrained detector, and keeps it unless training clearly
        did better."""
        return is_pretrained(self.cfg) and bool(self.cfg.ADAPT.GUARD.HELD_OUT)

    @cached_property
    def _held_out_rows(self) -> np.ndarray:
        rows = np.unique(self.data.views["source"].objects["image"])
        count = min(self.cfg.ADAPT.GUARD.HELD_OUT, int(_MOST_HELD_OUT * len(rows)))
        return rows[np.linspace(0, len(rows) - 1, count).astype(int)]

    @property
    def held_out(self) -> ImageSet:
        """The source images that labellers are examined on."""
        return self.data.views["source"].take(self._held_out_rows)

    def source(self, holding_out: bool) -> ImageSet:
        source = self.data.views["source"]
        if not (holding_out and len(self._held_out_rows)):
            return source
        return source.take(np.delete(np.arange(len(source)), self._held_out_rows))
