"""Runs a table of the I³Net or the DUNIT paper, and prints it beside the published figures.

It needs the data (datasets/README.md) and days on a GPU. Run it again to go on. It also draws
I³Net's attention maps (attention.jpg) or the translators side by side (translations.jpg).
"""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from PIL import Image, ImageDraw, ImageFont, ImageOps
from tabulate import tabulate

from domain_adapt.checkpoint.loading import detector_config, load_trained
from domain_adapt.checkpoint.weights import read_weights
from domain_adapt.config.io import load_config
from domain_adapt.data.image_set import ImageSet
from domain_adapt.errors import require_choice
from domain_adapt.files import read_json, read_yaml, write_json
from domain_adapt.inference.trained_translator import TrainedTranslator
from domain_adapt.inference.translators import image_rng
from domain_adapt.logs import as_a_program
from domain_adapt.recipes.run_data import load_run_data
from domain_adapt.recipes.run_folder import RunFolder
from domain_adapt.workflows.pictures import draw_attention
from domain_adapt.workflows.train_net import score_translation

TRAIN_NET = Path(__file__).parents[1] / "projects/DomainAdapt/train_net.py"
TABLES = read_yaml(Path(__file__).with_name("published.yaml"))
REAL = "real images"
ATTENTION_ROWS = "source-only", "htcn", "i3net"  # the paper's Figure 3
SHOWN, TILE = 4, (320, 240)
Columns = dict[str, list[Image.Image]]


def train(config: str, run: RunFolder, gpus: int, opts: list[str]) -> None:
    if not run.results.exists():
        options = ["--config-file", config, "--num-gpus", str(gpus), "--resume"]
        words = [sys.executable, str(TRAIN_NET), *options, *opts, "OUTPUT_DIR", str(run.path)]
        if status := subprocess.run(words).returncode:
            raise SystemExit(status)


def measure(run: RunFolder, metric: str) -> float:
    if metric == "mAP":
        return next(iter(read_json(run.path / "scores.json").values()))["voc07"]["AP50"]
    if not (file := run.path / "translation.json").exists():
        (scores,) = score_translation(
            load_config(run.config, ["MODEL.WEIGHTS", run.translator])
        ).values()
        write_json(file, scores["translation"])
    return read_json(file)[metric]


def comparison(published: dict[str, dict[str, float]], runs: dict[str, RunFolder]) -> str:
    rows: dict[str, dict[str, Any]] = {name: {"Config": name} for name in runs}
    for metric, figures in published.items():
        for name, run in runs.items():
            rows[name] |= {metric: measure(run, metric), f"Paper's {metric}": figures.get(name)}
        if REAL in figures:
            ours = measure(next(iter(runs.values())), f"{metric} of {REAL}")
            rows[REAL] = {"Config": REAL, metric: ours, f"Paper's {metric}": figures[REAL]}
    return tabulate(rows.values(), "keys", "pipe", ".1f" if "mAP" in published else ".3f")


def _originals(images: ImageSet) -> list[Image.Image]:
    return [images.image(index) for index in images.spread(SHOWN)]


def attention_maps(cfg: CfgNode, runs: dict[str, RunFolder]) -> Columns:
    columns = {"target": _originals(load_run_data(cfg).views["target"])}
    for name in filter(runs.__contains__, ATTENTION_ROWS):
        trained = load_trained(detector_config(runs[name].final_model))
        columns[name] = [draw_attention(trained, image) for image in columns["target"]]
    return columns


def translations(cfg: CfgNode, runs: dict[str, RunFolder]) -> Columns:
    columns = {"source": _originals(load_run_data(cfg).views["source"])}
    for name, run in runs.items():
        if run.translator.exists():
            translator = TrainedTranslator.load(read_weights(str(run.translator)))
            columns[name] = [
                next(translator.translate(image, translator.random_styles(image_rng(0, row), 1)))
                for row, image in enumerate(columns["source"])
            ]
    return columns


def save_sheet(columns: Columns, file: Path) -> None:
    (width, height), font = TILE, ImageFont.load_default(18)
    sheet = Image.new("RGB", (width * len(columns), 28 + height * SHOWN), "white")
    for column, (name, images) in enumerate(columns.items()):
        ImageDraw.Draw(sheet).text((width * column + 4, 2), name, "black", font)
        for row, image in enumerate(images):
            sheet.paste(
                ImageOps.pad(image, TILE, color="white"), (width * column, 28 + height * row)
            )
    sheet.save(file, quality=90)
    print(f"Pictures: {file}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--rows", type=lambda text: text.split(","), help="A,B; all by default")
    parser.add_argument("--num-gpus", type=int, default=1)
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="for every run")
    options = parser.parse_intermixed_args()

    published = dict(TABLES[options.table])
    pair, folder = published.pop("pair"), published.pop("folder")
    known = [name for name in next(iter(published.values())) if name != REAL]
    for name in options.rows or ():
        require_choice("--rows", name, known)
    runs = {name: RunFolder(options.output / name) for name in options.rows or known}
    opts = ["DATASETS.PAIR", pair, *options.opts]
    for name, run in runs.items():
        train(f"{folder}/{name}.yaml", run, options.num_gpus, opts)
    print(comparison(published, runs))
    cfg = load_config(next(iter(runs.values())).config)
    if folder == "ssd300":
        save_sheet(attention_maps(cfg, runs), options.output / "attention.jpg")
    else:
        save_sheet(translations(cfg, runs), options.output / "translations.jpg")


if __name__ == "__main__":
    with as_a_program():
        main()
