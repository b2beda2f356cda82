"""Runs methods on a domain pair at one budget, and draws the table. Run it again to go on.

The pair's folder holds source/, target/, test/ and, for the oracle, the target's labels in
oracle.json. The oracle is source-only training on those. `auto-small` is `auto` with the small
RetinaNet named, and `stock` is the pretrained detector as downloaded, with its classes matched.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

from tabulate import tabulate

import domain_adapt
from domain_adapt.checkpoint.loading import detector_config, load_trained
from domain_adapt.config.io import load_config
from domain_adapt.data.catalog import load_unlabelled
from domain_adapt.files import read_json, write_json
from domain_adapt.inference.detecting import detection_table
from domain_adapt.logs import as_a_program, logger
from domain_adapt.methods import DEFAULT_DETECTOR, METHODS, PRETRAINED_DETECTOR
from domain_adapt.recipes.run_folder import RunFolder
from domain_adapt.recipes.timing import timed
from domain_adapt.workflows.train_net import score_translation

BASELINE, ORACLE = "source-only", "oracle"
# The rows that are not a method on the pair's source, as options of `adapt`.
VARIANTS: dict[str, dict[str, Any]] = {
    "stock": {
        "config_file": PRETRAINED_DETECTOR,
        "method": BASELINE,
        "minutes": None,
        "steps": 1,
        "opts": ["MODEL.TRANSFORMERS.TEST_AUGMENTATIONS", []],
    },
    "auto-small": {"config_file": DEFAULT_DETECTOR, "method": "auto"},
    ORACLE: {"method": BASELINE},
}
SEEDED = (BASELINE, "auto")
MAIN_METHODS = [
    BASELINE,
    "stock",
    "auto-small",
    "auto",
    "self-training",
    "teacher",
    "teacher-soft",
    "i3net",
    "dann",
    "swda",
]
MAIN_METHODS += ["dunit", "dunit-no-consistency", "drit", "dt-pl", ORACLE]
TRANSLATION_COUNTS = {"INPUTS": 50, "STYLES": 3, "PAIRS": 1}
Row = dict[str, Any]


def seconds_an_image(weights: Path, images: Path) -> float:
    trained, sample = load_trained(detector_config(weights)), load_unlabelled(images).sample(10)
    detect = partial(detection_table, trained.cfg, trained.detector, sample)
    return min(timed(detect), timed(detect)) / len(sample)


def run(pair: Path, folder: RunFolder, method: str, seed: int, budget: dict[str, Any]) -> Row:
    """A finished run keeps its row, and one that was stopped resumes."""
    file = folder.path / "row.json"
    if file.exists():
        row = read_json(file)
        if row["budget"] != budget:
            raise domain_adapt.InputError(
                f"{folder.path} had another budget. Give another --output."
            )
        return row
    logger.info("\n== %s, seed %d", method, seed)
    source = pair / ("oracle.json" if method == ORACLE else "source")
    unbroken, started = not folder.plan.exists(), time.time()
    options = {"test": pair / "test", "method": method, "seed": seed, "resume": True} | budget
    options |= VARIANTS.get(method, {})
    results = domain_adapt.adapt(source, pair / "target", folder.path, **options)
    row = results["before" if method == "stock" else "after"]
    row["seconds"] = seconds_an_image(folder.final_model, pair / "test")
    row |= {"budget": budget, "steps": load_config(folder.config).SOLVER.MAX_ITER}
    if unbroken:
        row["minutes"] = (folder.final_model.stat().st_mtime - started) / 60
    if (labeller := RunFolder(folder.labeller).final_model).exists():
        row["labeller"] = domain_adapt.evaluate(pair / "test", weights=labeller)
    if folder.selection.exists():
        row["selection"] = read_json(folder.selection)
    write_json(file, row)
    return row


def translation_row(folder: RunFolder, judge: Path) -> Row:
    file = folder.path / "translation.json"
    if not file.exists():
        counts = [
            x for key, n in TRANSLATION_COUNTS.items() for x in (f"TEST.TRANSLATION.{key}", n)
        ]
        opts = ["MODEL.WEIGHTS", folder.translator, "TEST.TRANSLATION.DETECTOR", judge, *counts]
        (scores,) = score_translation(load_config(folder.config, opts)).values()
        write_json(file, scores["translation"])
    return read_json(file)


def _mean(rows: list[Row], key: str) -> float:
    return statistics.mean(row[key] for row in rows)


def _spread(rows: list[Row], key: str, digits: int = 1) -> str:
    values = sorted(row[key] for row in rows if key in row)
    if not values:
        return ""
    ends = f" ({values[0]:.{digits}f}-{values[-1]:.{digits}f})" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{ends}"


def accuracy_table(results: dict[str, list[Row]]) -> str:
    def gap_closed(rows: list[Row], key: str) -> str:
        if not {BASELINE, ORACLE} <= results.keys():
            return ""
        floor, ceiling = (_mean(results[name], key) for name in (BASELINE, ORACLE))
        return f"{(_mean(rows, key) - floor) / (ceiling - floor):.0%}" if ceiling > floor else ""

    shown = {f"`{method}`": rows for method, rows in results.items()}
    if labellers := [row["labeller"] for row in results.get("auto", []) if "labeller" in row]:
        shown["`auto`'s labeller alone"] = labellers
    table = [
        [name, len(rows), _spread(rows, "steps", 0), _spread(rows, "minutes")]
        + [cell for key in ("AP", "AP50") for cell in (_spread(rows, key), gap_closed(rows, key))]
        + [_spread(rows, "seconds", 2)]
        for name, rows in shown.items()
    ]
    headers = ["Method", "Seeds", "Steps", "Minutes", "AP", "Gap closed", "AP50", "Gap closed"]
    return tabulate(table, [*headers, "Seconds an image"], "pipe", disable_numparse=True)


def selection_table(rows: list[Row]) -> str:
    table = []
    for seed, row in enumerate(rows):
        scores = [each["AP50"] for each in row["selection"]["candidates"].values()]
        table.append([seed, row["selection"]["chosen"], row["AP50"], scores[-1], max(scores)])
    return tabulate(
        table, ["Seed", "`auto` kept", "Its AP50", "The last", "The best"], "pipe", ".1f"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pair", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--minutes", type=float)
    length.add_argument("--steps", type=int)
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=[*METHODS, *VARIANTS],
        default=MAIN_METHODS,
        metavar="METHOD",
    )
    parser.add_argument("--seeds", type=int, default=3, help=f"for {' and '.join(SEEDED)}")
    options = parser.parse_args()

    def folder(method: str, seed: int = 0) -> RunFolder:
        return RunFolder(options.output / f"{method}-{seed}")

    budget = {"minutes": options.minutes, "steps": options.steps}
    results = {
        method: [
            run(options.pair, folder(method, seed), method, seed, budget)
            for seed in range(options.seeds if method in SEEDED else 1)
        ]
        for method in options.methods
    }
    print(accuracy_table(results))
    if all("selection" in row for row in results.get("auto", [{}])):
        print(f"\n{selection_table(results['auto'])}")
    # Objects are judged by a detector that trained with none of the translators.
    translators = [method for method in results if folder(method).translator.exists()]
    if translators and BASELINE in results:
        judge = folder(BASELINE).final_model
        rows = [{"Method": f"`{m}`"} | translation_row(folder(m), judge) for m in translators]
        print(f"\n{tabulate(rows, 'keys', 'pipe', '.3f')}")


if __name__ == "__main__":
    with as_a_program():
        main()
