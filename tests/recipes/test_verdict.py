import json
from types import SimpleNamespace

import pytest

from domain_adapt import tables
from domain_adapt.recipes.verdict import Change, Signs, judge_signs, read_signs

STEADY = Signs(60, Change(1, 2), Change(-1, 2), None, (4, 4))
UP, DOWN = Change(9, 2), Change(-9, 2)


@pytest.mark.parametrize(
    ("changes", "estimate"),
    [
        ({}, "same"),
        ({"consistency": Change(9, 5)}, "same"),
        ({"consistency": UP}, "better"),
        ({"agreement": UP}, "better"),
        ({"agreement": UP, "consistency": DOWN}, "unsure"),
        ({"agreement": DOWN, "consistency": UP}, "worse"),
        ({"consistency": UP, "objects": (4, 1)}, "unsure"),
        ({"consistency": UP, "source": DOWN}, "unsure"),
        ({"consistency": DOWN, "objects": (4, 40)}, "worse"),
        ({"consistency": UP, "source_ap50": 5, "source": Change(-55, 4)}, "worse"),
    ],
)
def test_any_sign_of_harm_rules_out_better(changes, estimate):
    assert judge_signs(STEADY._replace(**changes))[0] == estimate


def test_the_verdict_is_everywhere_and_owes_nothing_to_the_test_set(
    adapt, finished_run, pair, tmp_path
):
    options = {"weights": finished_run / "model_final.pth", "method": "source-only"}
    ruin = "SOLVER.BASE_LR", 0.5, "SOLVER.WEIGHT_DECAY", 2
    results = adapt(tmp_path / "a", *ruin, **options)
    verdict = results["verdict"]
    assert verdict["estimate"] != "better"
    assert verdict == adapt(tmp_path / "b", *ruin, test=pair / "test", **options)["verdict"]
    assert verdict == json.loads((tmp_path / "a/results.json").read_text())["verdict"]
    assert "of little use" in tables.before_and_after(results)
    page = (tmp_path / "b/report.html").read_text()
    assert page.index(verdict["reason"]) < page.index("source-only") < page.index("Worst misses")


@pytest.mark.parametrize(("has_a_source", "estimate"), [(True, "worse"), (False, "same")])
def test_drifting_from_the_starts_own_labels_is_no_loss(has_a_source, estimate):
    steady = SimpleNamespace(score=lambda rows: 50.0, judgement=SimpleNamespace(objects=4))
    ap50 = {"start": 100.0, "result": 55.0}
    evidence = SimpleNamespace(
        source=range(8),
        target=range(8),
        source_score=lambda name: lambda rows: ap50[name],
        source_ap50=ap50.get,
        on_target=lambda name: steady,
        agreement=lambda *_: None,
    )
    judged, reason = judge_signs(read_signs(evidence, "start", "result", has_a_source))
    assert judged == estimate
    assert ("on the source" in reason) == has_a_source
