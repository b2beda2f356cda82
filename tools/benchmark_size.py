"""Times the start of a run on large generated sets, and follows its memory through the run."""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from tabulate import tabulate

from domain_adapt.data.formats.coco import as_coco
from domain_adapt.data.image_set import BOX
from domain_adapt.files import write_json

SIDE, BOXES_AN_IMAGE = 64, 10
MOST_PREDICTED = 10_000
SMALL_MODEL = ["MODEL.TIMM.NAME", "test_resnet", "MODEL.TIMM.PRETRAINED", "False"]


def generate(folder: Path, count: int) -> None:
    Image.effect_noise((SIDE, SIDE), 50).save(picture := io.BytesIO(), "JPEG")
    names = [f"{index}.jpg" for index in range(count)]
    (folder / "images").mkdir(parents=True)
    for name in names:
        (folder / "images" / name).write_bytes(picture.getvalue())
    boxes = np.zeros(count * BOXES_AN_IMAGE, BOX)
    boxes["image"] = np.arange(len(boxes)) // BOXES_AN_IMAGE
    corners = np.random.default_rng(0).integers(SIDE - 20, size=(len(boxes), 2))
    boxes["xyxy"] = np.hstack([corners, corners + 20])
    write_json(
        folder / "labels.json", as_coco(names, np.full((count, 2), SIDE), ["thing"], boxes), None
    )


def measure(folder: Path, workers: int, steps: int) -> list[float]:
    """Seconds until step 20; then the MiB of all its processes, early and late."""
    command = [
        sys.executable,
        "-m",
        "domain_adapt",
        "adapt",
        "--method",
        "i3net",
        "--steps",
        str(steps),
    ]
    command += ["--source", str(folder / "labels.json"), "--target", str(folder / "images")]
    command += ["--output", tempfile.mkdtemp(dir=folder), "DATALOADER.NUM_WORKERS", str(workers)]
    started, seconds, memory = time.perf_counter(), 0.0, []
    environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
    with subprocess.Popen(
        command + SMALL_MODEL, stderr=subprocess.PIPE, text=True, env=environment
    ) as run:
        for line in run.stderr or ():
            if line.startswith("burn-in") and not seconds:
                seconds = time.perf_counter() - started
            if line.startswith("adapt") and "0:00:00 left" not in line:
                family = [psutil.Process(run.pid), *psutil.Process(run.pid).children()]
                memory.append(sum(each.memory_full_info().pss for each in family) / 2**20)
    if run.returncode:
        sys.exit(f"{' '.join(command)} failed.")
    return [seconds, memory[0], memory[-1]]


def predict_peak(folder: Path) -> float:
    """The most MiB that `predict` takes, with 100 detections an image by the last run's result."""
    weights = max(folder.glob("*/model_final.pth"), key=os.path.getmtime)
    command = [sys.executable, "-m", "domain_adapt", "predict", str(folder / "images")]
    command += ["--weights", str(weights), "--output", tempfile.mkdtemp(dir=folder)]
    process = subprocess.Popen([*command, "MODEL.RETINANET.SCORE_THRESH_TEST", "0"])
    return os.wait4(process.pid, 0)[2].ru_maxrss / 2**10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--steps", type=int, default=300)
    options, rows = parser.parse_args(), []
    for count in options.images:
        with tempfile.TemporaryDirectory() as name:
            generate(Path(name), count)
            for checked, workers in ("no", 0), ("yes", 4):
                rows.append([count, checked, workers, *measure(Path(name), workers, options.steps)])
            if count <= MOST_PREDICTED:
                print(f"predict on {count} images: {predict_peak(Path(name)):.0f} MiB at most")
    headers = ["images", "checked before", "workers", "s to step 20", "MiB early", "MiB late"]
    print(tabulate(rows, headers, "pipe", ".0f"))


if __name__ == "__main__":
    main()
