"""Runs methods on a domain pair at one budget, and draws the table. Run it again to go on.

The pair's folder holds source/, target/, test/ and, for the oracle, the target's labels in
oracle.json. The oracle is source-only training on those. `auto-small` is `auto` with the small
RetinaNet named, and `stock` is the pretrained detector as downloaded, with its classes matched.
`source-only-plain` has no mosaics or pasting, like the methods that align the domains.
`source-only-rcnn` has the Faster R-CNN of `daf`. `ruined` has far too high a learning rate, to try
the verdict on. The 20 labels are of random target images.

With --base-steps, a source-only detector is trained first, and every method starts from it, as the
papers compare. --steps counts the detector's steps: those of a translator come on top. --opts
holds for that detector and for every run.
"""

import argparse
import os
import statistics
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

import domain_adapt
from domain_adapt.checkpoint.loading import detector_config, load_trained
from domain_adapt.config.io import load_config
from domain_adapt.data.catalog import load_labelled, load_unlabelled
from domain_adapt.data.formats.coco import as_coco
from domain_adapt.data.image_set import ImageSet
from domain_adapt.files import read_json, write_json
from domain_adapt.inference.detecting import detection_table
from domain_adapt.logs import as_a_program, logger
from domain_adapt.methods import DEFAULT_DETECTOR, METHODS, PRETRAINED_DETECTOR
from domain_adapt.recipes.run_folder import RunFolder
from domain_adapt.recipes.schedule import BURN_IN, divide_steps
from domain_adapt.recipes.stages.training import trains_a_translator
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
    "source-only-plain": {"method": BASELINE, "opts": ["INPUT.MOSAIC", 0, "INPUT.PASTE", 0]},
    "source-only-rcnn": {"method": BASELINE, "config_file": "Base-FasterRCNN-R18.yaml"},
    "auto-no-source": {"method": "auto", "source": None},
    "auto-20-labels": {"method": "auto", "labelled_target": 20},
    "source-only-20-labels": {"method": BASELINE, "labelled_target": 20},
    "ruined": {"method": BASELINE, "opts": ["SOLVER.BASE_LR", 0.01, "SOLVER.TRUNK_LR_FACTOR", 1]},
    ORACLE: {"method": BASELINE},
}
MAIN_METHODS = [BASELINE, "stock", "auto-small", "auto", ORACLE]
TRANSLATION_COUNTS = {"INPUTS": 50, "STYLES": 3, "PAIRS": 1}
Row = dict[str, Any]


class Pair(NamedTuple):
    source: Path
    target: Path
    test: Path
    oracle: Path


def find_pair(folder: Path) -> Pair:
    """A folder inside a pair may hold other labels: source.json, test.json and oracle.json."""
    if (source := folder / "source.json").exists():
        return Pair(source, folder.parent / "target", folder / "test.json", folder / "oracle.json")
    return Pair(folder / "source", folder / "target", folder / "test", folder / "oracle.json")


def write_labels(file: Path, images: ImageSet) -> Path:
    names = [*map(os.fsdecode, images.paths.tolist())]
    write_json(file, as_coco(names, images.sizes, images.class_names, images.boxes_by_class()))
    return file


def train_base(pair: Pair, folder: Path, steps: int, method: str, opts: Sequence[str] = ()) -> Path:
    """On nine tenths of the source. The log has its scores on the rest, which should level off."""
    if not (run := RunFolder(folder / "run")).results.exists():
        source = load_labelled(pair.source)
        is_held_out = np.arange(len(source)) % 10 == 5
        for name, rows in ("train", ~is_held_out), ("held-out", is_held_out):
            write_labels(folder / f"{name}.json", source.take(np.flatnonzero(rows)))
        domain_adapt.adapt(
            *(folder / "train.json", pair.target, run.path),
            test=folder / "held-out.json",
            config_file=METHODS[method],
            method=BASELINE,
            steps=steps,
            resume=True,
            opts=["TEST.EVAL_PERIOD", 250, *opts],
        )
    return run.final_model


def with_translator_steps(steps: int, method: str, has_a_base: bool) -> int:
    slots = divide_steps(load_config(METHODS[method]), 1)
    slots = [slot for slot in slots if not (has_a_base and slot.name == BURN_IN)]
    detectors = sum(slot.share for slot in slots if not trains_a_translator(slot.cfg))
    return round(steps * sum(slot.share for slot in slots) / detectors)


def seconds_an_image(weights: Path, images: Path) -> float:
    trained, sample = load_trained(detector_config(weights)), load_unlabelled(images).sample(10)
    detect = partial(detection_table, trained.cfg, trained.detector, sample)
    return min(timed(detect), timed(detect)) / len(sample)


def run(
    pair: Pair, folder: RunFolder, method: str, seed: int, budget: dict[str, Any], base: Path | None
) -> Row:
    """A finished run keeps its row, and one that was stopped resumes. `budget` holds the options of
    `adapt` that all rows share."""
    file = folder.path / "row.json"
    if file.exists():
        row = read_json(file)
        if row["budget"] != budget:
            raise domain_adapt.InputError(
                f"{folder.path} had another budget or --opts. Give another --output."
            )
        return row
    logger.info("\n== %s, seed %d", method, seed)
    source = pair.oracle if method == ORACLE else pair.source
    unbroken, started = not folder.plan.exists(), time.time()
    options: dict[str, Any] = {"test": pair.test, "method": method, "seed": seed, "resume": True}
    options |= {"source": source} | budget | VARIANTS.get(method, {})
    options["opts"] = [*budget.get("opts", []), *VARIANTS.get(method, {}).get("opts", [])]
    if count := options.get("labelled_target"):
        target = load_labelled(pair.oracle)
        few = target.take(np.sort(np.random.default_rng(seed).permutation(len(target))[:count]))
        options["labelled_target"] = write_labels(folder.path.with_suffix(".json"), few)
    if base and method != "stock":
        options |= {"weights": base, "config_file": None}
    if options["steps"]:
        options["steps"] = with_translator_steps(options["steps"], options["method"], bool(base))
    results = domain_adapt.adapt(target=pair.target, output=folder.path, **options)
    row = results["before" if method == "stock" else "after"]
    row["seconds"] = seconds_an_image(folder.final_model, pair.test)
    row |= {"budget": budget, "steps": load_config(folder.config).SOLVER.MAX_ITER}
    if results["before"] and method != "stock":
        row |= {"gain": row["AP50"] - results["before"]["AP50"], **results["verdict"]}
    if unbroken:
        row["minutes"] = (folder.final_model.stat().st_mtime - started) / 60
    if (labeller := RunFolder(folder.labeller).final_model).exists():
        row["labeller"] = domain_adapt.evaluate(pair.test, weights=labeller)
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


def verdict_table(rows: list[Row]) -> str:
    """How many runs got each verdict, by what they really did to AP50."""
    outcomes = np.digitize([row["gain"] for row in rows], [-2, 2])
    estimates = np.array([row["estimate"] for row in rows])
    kinds = "worse", "same", "better", "unsure"
    table = [
        [name, *(np.sum((outcomes == index) & (estimates == kind)) for kind in kinds)]
        for index, name in enumerate(["lost over 2", "within 2", "gained over 2"])
    ]
    return tabulate(table, ["AP50", *kinds], "pipe")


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
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--base-steps", type=int)
    parser.add_argument("--opts", nargs="+", default=[], metavar="KEY VALUE")
    options = parser.parse_args()

    def folder(method: str, seed: int = 0) -> RunFolder:
        return RunFolder(options.output / f"{method}-{seed}")

    def base(method: str) -> Path | None:
        kind = "daf" if method in ("daf", "source-only-rcnn") else BASELINE
        if not options.base_steps:
            return None
        output = options.output / f"base-{kind}"
        return train_base(pair, output, options.base_steps, kind, options.opts)

    pair = find_pair(options.pair)
    budget = {"minutes": options.minutes, "steps": options.steps}
    if options.opts:
        budget["opts"] = options.opts
    results = {
        method: [
            run(pair, folder(method, seed), method, seed, budget, base(method))
            for seed in range(options.seeds)
        ]
        for method in options.methods
    }
    print(accuracy_table(results))
    if judged := [row for rows in results.values() for row in rows if "gain" in row]:
        print(f"\n{verdict_table(judged)}")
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
