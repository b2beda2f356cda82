"""Plots AP50 against minutes, for `auto` and for what a user would do instead.

`auto` is run once for each budget, and timed as a command. A peer trains once, and is scored as
each budget passes. The `transformers` peer needs the accelerate package. Run it again to go on.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from matplotlib import pyplot
from tabulate import tabulate

import domain_adapt
from benchmark_accuracy import Pair, find_pair, write_labels
from domain_adapt.checkpoint.weights import read_weights
from domain_adapt.data.catalog import load_labelled
from domain_adapt.files import read_json, write_json
from domain_adapt.recipes.run_folder import RunFolder
from speed import fine_tuning

NAMES = {
    "auto": "auto",
    "release": "auto, release b8799c5",
    "transformers": "DETR in transformers' Trainer",
    "detectron2": "Detectron2's DefaultTrainer",
}
PEERS = {
    "transformers": fine_tuning.transformers_trainer,
    "detectron2": fine_tuning.default_trainer,
}
Point = dict[str, Any]


def adapt(pair: Pair, folder: Path, minutes: float, checkout: Path | None) -> Point:
    """With `checkout`, that copy of the project runs."""
    arguments = ["--source", pair.source, "--target", pair.target, "--output", folder]
    command = [sys.executable, "-m", "domain_adapt", "adapt", *arguments, "--minutes", str(minutes)]
    path = {"PYTHONPATH": str(checkout / "projects" / "DomainAdapt")} if checkout else {}
    started = time.perf_counter()
    subprocess.run([*map(str, command)], env=os.environ | path, check=True)
    return {"asked": minutes, "minutes": (time.perf_counter() - started) / 60, "place": folder}


def ap50(test: Path, place: Path) -> float:
    if (weights := place / "model.pth").exists():
        return domain_adapt.evaluate(test, weights=weights, config_file=place / "config.yaml")[
            "AP50"
        ]
    ours = RunFolder(place).final_model
    return domain_adapt.evaluate(test, weights=ours if ours.exists() else place)["AP50"]


def kept_start(place: Path) -> str | None:
    """The settings of a run that kept the pretrained detector. Scoring that takes long."""
    if (run := RunFolder(place)).selection.exists() or not run.final_model.exists():
        return None
    settings = read_weights(str(run.final_model)).settings | {"MODEL.THRESHOLDS": None}
    return repr(settings) if settings.get("MODEL.TRANSFORMERS.CONFIG") else None


def measure(pair: Pair, name: str, folder: Path, options: argparse.Namespace) -> list[Point]:
    folder.mkdir(parents=True, exist_ok=True)
    if name in PEERS:
        clock = fine_tuning.Clock(options.minutes, folder)
        with suppress(StopIteration):
            PEERS[name](pair.source, clock)
        points = clock.saved
    else:
        checkout = options.release if name == "release" else None
        points = [adapt(pair, folder / f"{own:g}", own, checkout) for own in options.minutes]
    test = write_labels(folder / "test.json", load_labelled(pair.test).sample(options.scored))
    scores: dict[Any, float] = {}
    for point in points:
        start = kept_start(place := point.pop("place")) or place
        point["AP50"] = scores[start] = scores[start] if start in scores else ap50(test, place)
    return points


def plot(curves: dict[str, dict[str, list[Point]]], file: Path) -> None:
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, panels = pyplot.subplots(1, len(curves), figsize=(9, 3.6), squeeze=False)
    for panel, (pair, own) in zip(panels[0], curves.items(), strict=True):
        for name, points in own.items():
            minutes, scores = ([point[key] for point in points] for key in ("minutes", "AP50"))
            panel.plot(minutes, scores, "o-", label=NAMES[name], color=f"C{[*NAMES].index(name)}")
        panel.set(title=pair, xlabel="Minutes", ylabel="AP50", xlim=0, ylim=(0, 100))
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="lower center", ncols=len(NAMES))
    figure.tight_layout(rect=(0, 0.08, 1, 1))
    figure.savefig(file, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=[*NAMES])
    parser.add_argument("--minutes", nargs="+", type=float, default=[4, 10, 20])
    parser.add_argument("--scored", type=int, default=100, help="test images")
    parser.add_argument("--release", type=Path, help="a checkout of the release")
    options = parser.parse_args()

    curves: dict[str, dict[str, list[Point]]] = {}
    for path in options.pairs:
        for name in NAMES:
            folder = options.output / path.name / name
            is_wanted = name in options.only and (name != "release" or options.release)
            if not (file := folder / "points.json").exists() and is_wanted:
                write_json(file, measure(find_pair(path.absolute()), name, folder, options))
            if file.exists():
                curves.setdefault(path.name, {})[name] = read_json(file)
    plot(curves, options.output / "time-to-accuracy.svg")
    rows = [
        {"Pair": pair, "Contender": NAMES[name]} | point
        for pair, own in curves.items()
        for name, points in own.items()
        for point in points
    ]
    print(tabulate(rows, "keys", "pipe", ".1f"))


if __name__ == "__main__":
    main()
