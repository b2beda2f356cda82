"""Results as tables for a terminal."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

Scores = Mapping[str, Any]
_NO_SCORES = "per_class", "images_in_source"


def score_rows(columns: Mapping[str, Scores]) -> list[list[Any]]:
    """A row for each overall score, then one for each class."""
    first, every = next(iter(columns.values())), columns.values()
    rows = [[key, *(scores.get(key) for scores in every)] for key in first if key not in _NO_SCORES]
    return rows + [
        [f"AP50 {name}", *(scores["per_class"][name] for scores in every)]
        for name in first.get("per_class", [])
    ]


def side_by_side(columns: Mapping[str, Scores]) -> str:
    return tabulate(
        score_rows(columns), ["", *columns], floatfmt=".3f" if "translation" in columns else ".1f"
    )


def scores(result: Scores) -> str:
    return side_by_side({"score": result})


def scored_columns(results: Mapping[str, Any]) -> dict[str, Scores]:
    return {name: results[name] for name in ("before", "after") if results[name]}


def before_and_after(results: Mapping[str, Any]) -> str:
    columns, verdict = scored_columns(results), "Verdict: {estimate}. {reason}"
    parts = (
        side_by_side(columns) if columns else "",
        leak_notice(results),
        verdict.format_map(results["verdict"]),
    )
    return "\n".join(part for part in parts if part)


def leak_notice(results: Mapping[str, Scores | None]) -> str:
    if count := (results["after"] or {}).get("images_in_source"):
        return f"{count} of the test images are also source images, so these scores are too high."
    return ""


def findings(report: Mapping[str, Any]) -> str:
    summary = "{format}: {images} images, {boxes} boxes, {ignore_regions} ignore regions"
    parts = [summary.format_map(report)]
    if rows := [
        [name, n, *report["box_sizes"].get(name, [])] for name, n in report["classes"].items()
    ]:
        headers = ["class", "boxes", "smallest px", "median px", "largest px"]
        parts.append(tabulate(rows, headers, floatfmt=".0f", disable_numparse=[0]))
    problems = [
        f"{'error' if problem['fatal'] else 'warning'}: {problem['file']}: {problem['message']}"
        for problem in report["problems"]
    ]
    return "\n\n".join([*parts, "\n".join(problems) or "No problems."])
