"""Whether a run helped, as far as that shows without target labels."""

from typing import NamedTuple

from ..labelling.noise import CLEAR, gain_with_error
from ..labelling.trust import KNOWS_A_CLASS
from .evidence import Evidence
from .state import RunState

_RUINED = 0.6  # of the source's AP50, or of the objects found
_SMALL = 2.0  # points of AP
_SWARM = 3.0  # times the objects found


class Change(NamedTuple):
    gain: float
    noise: float

    @property
    def rose(self) -> bool:
        return self.gain > max(CLEAR * self.noise, _SMALL)

    @property
    def fell(self) -> bool:
        return -self.gain > max(CLEAR * self.noise, _SMALL)

    def __str__(self) -> str:
        return f"{self.gain:+.0f} (give or take {self.noise:.0f})"


class Signs(NamedTuple):
    """Of the result, against the detector before it."""

    source_ap50: float
    source: Change | None  # None with no true labels there
    consistency: Change
    agreement: Change | None  # with an outside labeller, on the target
    objects: tuple[float, float]  # confident detections in a target image, before and after


def read_signs(evidence: Evidence, before: str, after: str, has_a_source: bool) -> Signs:
    """Without a source, the start has labelled its stand-in. Any change would look like a loss."""
    source = None
    if has_a_source:
        was, now = evidence.source_score(before), evidence.source_score(after)
        source = Change(*gain_with_error(was, now, len(evidence.source)))
    old, new = evidence.on_target(before), evidence.on_target(after)
    agreement = evidence.agreement(before, after)
    return Signs(
        evidence.source_ap50(after),
        source,
        Change(*gain_with_error(old.score, new.score, len(evidence.target))),
        Change(*agreement) if agreement else None,
        (old.judgement.objects, new.judgement.objects),
    )


def judge_signs(signs: Signs) -> tuple[str, str]:
    """The estimate, and its reason. Any sign of harm rules out "better"."""
    (had, has), agreement = signs.objects, signs.agreement
    source = signs.source or Change(0, 0)
    counts = f"It finds {has:.1f} objects in a target image, where it found {had:.1f}."
    steadiness = f"Its consistency on the target changed by {signs.consistency}"
    if source.fell and signs.source_ap50 < _RUINED * (signs.source_ap50 - source.gain):
        return "worse", f"Its AP50 on the source changed by {source}, to {signs.source_ap50:.0f}."
    if agreement and (agreement.rose or agreement.fell):
        reason = f"Its AP50 against a labeller's boxes in the target changed by {agreement}."
        if agreement.fell:
            return "worse", reason
        # It has learnt from that labeller, and may only have taken on its mistakes.
        return "unsure" if signs.consistency.fell else "better", reason
    is_off = not _RUINED * had <= has <= _SWARM * had
    if signs.consistency.fell and (source.fell or is_off):
        return "worse", f"{steadiness}. {counts}"
    at_home = f", and its AP50 on the source by {source}" if signs.source else ""
    reason = f"{steadiness}{at_home}. {counts}"
    if source.fell or signs.consistency.fell or (is_off and not source.rose):
        return "unsure", reason
    if signs.consistency.rose or source.rose:
        return "better", reason
    return "same", reason


def reach_verdict(state: RunState, evidence: Evidence) -> dict[str, str]:
    before, after = state.before, state.chosen
    if before == after:
        estimate, reason = "same", "Training showed no clear gain, so the result is its start."
    elif before is None or "target" not in state.data.views:
        estimate, reason = "unsure", "There is no earlier detector, or no target, to compare on."
    else:
        has_a_source = not state.data.source_is_model_labelled
        estimate, reason = judge_signs(read_signs(evidence, before, after, has_a_source))
    if "labelled_target" in state.data.views and estimate == "same" and before != after:
        estimate, reason = (
            "unsure",
            f"{reason} Only --test can show what the target's labels added.",
        )
    if state.data.source_is_model_labelled and estimate == "better":
        estimate, reason = "unsure", f"{reason} No true label backs that."
    if (ap50 := evidence.source_ap50(after)) < KNOWS_A_CLASS:
        estimate = "unsure" if estimate == "better" else estimate
        reason = f"It is of little use yet: its AP50 is {ap50:.0f} even on the source. {reason}"
    return {"estimate": estimate, "reason": reason}
