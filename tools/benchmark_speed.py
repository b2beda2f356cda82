"""Times training beside the peers, interleaved in one run, and prints the ratios.

A step is forward, backward and the optimiser, on images that are already in memory. I³Net's
images are half source and half target, with every term on. Weights are random: speed needs none.
"""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import torch
from detectron2.utils.events import EventStorage
from tabulate import tabulate
from torchvision.models.detection import ssd300_vgg16

from domain_adapt import host
from domain_adapt.config_io import load_config
from domain_adapt.data.synthetic import generate_pair
from domain_adapt.engine.recipe import Run
from domain_adapt.engine.stages import plan_stages
from domain_adapt.engine.trainer import Trainer

PEER = "torchvision ssd300_vgg16"
METHODS = {"SSD300, source-only": "source-only", "SSD300 with I³Net": "i3net"}
Step = Callable[[], None]


def _trainer(method: str, pair: Path, images: int) -> Trainer:
    opts = {
        "DATASETS.PAIR": pair,
        "OUTPUT_DIR": pair / "unused",
        "MODEL.TIMM.PRETRAINED": False,
        "SOLVER.BASE_LR": 1e-8,
        "SOLVER.IMS_PER_BATCH": images if method == "source-only" else images // 2,
    }
    run = Run(load_config(f"ssd300/{method}.yaml", [x for item in opts.items() for x in item]))
    return run.trainer(plan_stages(run.cfg, 1000)[0], run.initial)


def our_step(method: str, pair: Path, images: int) -> Step:
    host.keep_freed_memory()
    trainer = _trainer(method, pair, images)
    trainer.iter = 999
    return partial(trainer.learn_from, trainer.batches[0])


def peer_step(pair: Path, images: int) -> Step:
    device = host.default_device()
    records = _trainer("source-only", pair, images).batches[0]["source"]
    pixels = [record["image"].contiguous().to(device) / 255 for record in records]
    truths = [record["instances"].to(device) for record in records]
    targets = [{"boxes": t.gt_boxes.tensor, "labels": t.gt_classes + 1} for t in truths]
    model = ssd300_vgg16(weights_backbone=None, num_classes=4).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-8, momentum=0.9, weight_decay=5e-4)

    def step() -> None:
        optimizer.zero_grad()
        sum(model(pixels, targets).values()).backward()
        optimizer.step()

    return step


@cache
def _step(name: str, pair: Path, images: int) -> Step:
    return peer_step(pair, images) if name == PEER else our_step(METHODS[name], pair, images)


def measure(name: str, pair: Path, images: int) -> tuple[float, float]:
    """One step's images a second, and the peak memory of this process in GiB."""
    step = _step(name, pair, images)
    with EventStorage():
        started = time.perf_counter()
        step()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        rate = images / (time.perf_counter() - started)
    return rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=8, help="in a step; an even number")
    parser.add_argument("--rounds", type=int, default=5, help="after two that warm up")
    options = parser.parse_args()

    with ExitStack() as stack:
        pair = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        generate_pair(pair, source=16, target=16, test=1, size=300)
        # A process each, so that our allocator settings and peak memory stay our own.
        spawn = multiprocessing.get_context("spawn")
        workers = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in [PEER, *METHODS]
        }
        rounds = [
            {
                name: w.submit(measure, name, pair, options.images).result()
                for name, w in workers.items()
            }
            for _ in range(2 + options.rounds)
        ][2:]

    rows = []
    for name in workers:
        ratios = [results[name][0] / results[PEER][0] for results in rounds]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        rate = statistics.median(results[name][0] for results in rounds)
        rows.append([name, rate, ratio, rounds[-1][name][1]])
    device = torch.device(host.default_device())
    precision = host.choose_precision("auto", device)
    print(f"{device}, {torch.get_num_threads()} threads, ours in {precision}")
    print(tabulate(rows, ["", "images a second", "times the peer", "peak GiB"], "pipe", ".2f"))


if __name__ == "__main__":
    main()
