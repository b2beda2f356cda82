"""The kinds of stage, and which of them a config asks for."""

from detectron2.config import CfgNode

from ..schedule import divide_steps
from .base import Stage
from .choosing import ChooseResult
from .labeller_training import TrainLabeller
from .labelling import ExamineLabellers, LabelTarget, RunOutsideLabellers
from .training import TrainDetector, TrainTranslator, trains_a_translator
from .translating import TranslateSource

__all__ = ["Stage", "list_stages"]


def list_stages(cfg: CfgNode, total_steps: int) -> list[Stage]:
    """Each entry of ADAPT.STAGES is its training, after whatever makes the images for that."""
    slots = [slot for slot in divide_steps(cfg, total_steps) if slot.steps]
    first_round = next((slot for slot in slots if slot.is_a_round), None)
    kinds: list[type[Stage]]
    stages: list[Stage] = []
    for slot in slots:
        kinds = [ExamineLabellers, TrainLabeller, LabelTarget] if slot.is_a_round else []
        if (cfg.ADAPT.LABELLERS or cfg.ADAPT.PRETRAINED) and slot is first_round:
            kinds.insert(0, RunOutsideLabellers)
        if slot.cfg.ADAPT.TRANSLATED_SOURCE:
            kinds.append(TranslateSource)
        kinds.append(TrainTranslator if trains_a_translator(slot.cfg) else TrainDetector)
        stages += [kind(slot, slots) for kind in kinds]
    return [*stages, ChooseResult(slots[-1], slots)]
