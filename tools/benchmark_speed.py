"""Times us beside each peer, taking turns in one run, and prints the ratios with their spread.

Two of the peers are not in the environment: `pip install sahi faster-coco-eval` adds their races.
"""

import argparse
import gc
import logging
import math
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tabulate import tabulate

from domain_adapt import host
from speed import Work, calls, commands, scoring, training
from speed.scenes import Scene, scenes

Contenders = dict[str, Callable[[Scene], Work]]

# In each race the peer comes first.
RACES: dict[str, Contenders] = {
    "ssd": {
        "SSD300 step: torchvision": training.torchvision_ssd,
        "torchvision in our formats": partial(training.torchvision_ssd, our_formats=True),
        "ours": partial(training.our_ssd, method="source-only"),
        "ours with I³Net": partial(training.our_ssd, method="i3net"),
    },
    "retinanet": {
        "RetinaNet-R50 step: `DefaultTrainer`": training.detectron2_retinanet,
        "`DefaultTrainer` in our formats": partial(training.detectron2_retinanet, our_formats=True),
        "ours": training.our_retinanet,
    },
    "predict-retinanet": {
        "`predict`, RetinaNet-R50: `DefaultPredictor`": commands.default_predictor,
        "ours": commands.our_retinanet,
        "ours with `--format yolo`": partial(commands.our_retinanet, format="yolo"),
    },
    "predict-ssd": {
        "`predict`, SSD300: torchvision": commands.torchvision_ssd,
        "ours": commands.our_ssd,
    },
    "predict-detr": {
        "`predict`, DETR: `transformers.pipeline`": commands.transformers_pipeline,
        "ours": commands.our_detr,
    },
    "video": {
        "`predict`, a video: `DefaultPredictor` and OpenCV": commands.default_predictor_on_video,
        "ours": partial(commands.our_retinanet, on_video=True),
    },
    "load": {
        "Four arrays, RetinaNet-R50: `DefaultPredictor`": calls.default_predictor,
        "`load`, one by one": partial(calls.loaded, as_a_list=False),
        "`load`, as a list": partial(calls.loaded, as_a_list=True),
        "`export --int8`, in ONNX Runtime": calls.int8,
    },
    "tiles": {"A sheet of nine, RetinaNet-R50: SAHI": calls.sahi, "ours": calls.our_tiles},
    "dunit": {
        "DUNIT step: plain fp32": partial(training.dunit, plain=True),
        "ours": training.dunit,
    },
    "translate": {
        "`translate`: plain fp32": partial(commands.translate, plain=True),
        "ours": commands.translate,
    },
    "voc": {"VOC AP: `voc_eval`": scoring.detectron2_voc, "ours": scoring.our_voc},
    "coco": {
        "COCO AP: `faster-coco-eval`": scoring.faster_coco_eval,
        "Detectron2's `COCOeval_opt`": scoring.detectron2_coco,
        "ours": scoring.our_coco,
    },
    "check": {"`check`: decoding with Pillow": commands.pillow, "ours": commands.check},
}
_NEEDED = {"tiles": "sahi", "coco": "faster_coco_eval"}
_WARMED_UP = ("ssd", "retinanet", "dunit", "load")  # users run the others once, cold
_work: Work  # of this process


class Turn(NamedTuple):
    seconds: float
    peak_gib: float
    result: Any


def _silence_the_peers() -> None:
    warnings.simplefilter("ignore")
    logging.disable()


def _set_up(prepare: Callable[[Scene], Work], scene: Scene, warm_up: bool) -> None:
    global _work
    _silence_the_peers()
    multiprocessing.set_start_method("fork", force=True)  # as in a user's process
    _work = prepare(scene)
    if warm_up:
        _work()
    gc.collect()  # or a turn pays, at random, for sorting through the imports


def _take_turn() -> Turn:
    started = time.perf_counter()
    result = _work()
    result = result if isinstance(result, float) else None  # a score, to compare
    if torch.cuda.is_available():
        torch.cuda.synchronize()
        return Turn(
            time.perf_counter() - started, torch.cuda.max_memory_allocated() / 2**30, result
        )
    return Turn(time.perf_counter() - started, _peak_gib(), result)


def _peak_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _process() -> ProcessPoolExecutor:
    """One for each contender, so that allocator settings and peak memory stay its own."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"))


def race(name: str, scene: Scene, rounds: int) -> list[list[str]]:
    """For each contender: its seconds, its speed over the peer's, and its peak memory."""
    with ExitStack() as stack:
        processes = [stack.enter_context(_process()) for _ in RACES[name]]
        for process, prepare in zip(processes, RACES[name].values(), strict=True):
            process.submit(_set_up, prepare, scene, name in _WARMED_UP).result()
        by_round = [[each.submit(_take_turn).result() for each in processes] for _ in range(rounds)]
    by_contender, rows = list(zip(*by_round, strict=True)), []
    peers = by_contender[0]
    for turns in by_contender:
        if turns[0].result and not math.isclose(turns[0].result, peers[0].result, abs_tol=1e-6):
            sys.exit(f"{name}: we got {turns[0].result}, and the peer {peers[0].result}.")
        ratios = [peer.seconds / own.seconds for peer, own in zip(peers, turns, strict=True)]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
        seconds = statistics.median(turn.seconds for turn in turns)
        peak = turns[-1 if name in _WARMED_UP else 0].peak_gib
        rows.append([f"{seconds:.2f}", "" if turns is peers else ratio, f"{peak:.2f}"])
    return rows


def main() -> None:
    multiprocessing.set_forkserver_preload(
        ["detectron2.engine", "domain_adapt.workflows.train_net"]
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=RACES, help="some of the races")
    parser.add_argument(
        "--scenes", nargs="+", choices=["small", "large"], default=["small", "large"]
    )
    parser.add_argument("--images", type=int, default=2, help="in a step; an even number")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    _silence_the_peers()

    device, rows = torch.device(host.default_device()), []
    precision = host.choose_precision("auto", device)
    print(f"{device}, {torch.get_num_threads()} threads, ours in {precision}")
    with tempfile.TemporaryDirectory() as folder:
        chosen = {name: scenes(Path(folder), options.images)[name] for name in options.scenes}
        for scene in chosen.values():
            scene.retinanet()
        for name in options.only or [n for n in RACES if find_spec(_NEEDED.get(n, "torch"))]:
            parts = [race(name, scene, options.rounds) for scene in chosen.values()]
            for contender, *cells in zip(RACES[name], *parts, strict=True):
                rows.append([contender, *(cell for part in cells for cell in part)])
                print(*rows[-1], sep="  ", file=sys.stderr)
        headers = [header for name in chosen for header in (f"{name}: s", "speed", "GiB")]
        print(tabulate(rows, ["", *headers], "pipe", disable_numparse=True))
        if not options.only:
            for name, scene in chosen.items():
                print(f"Waiting for data, {name}: {training.data_wait(scene):.1%} of a step")
            for arguments in ["--help"], ["adapt", "--mistyped"]:
                seconds = statistics.median(
                    commands.seconds_to_answer(*arguments) for _ in range(5)
                )
                print(f"domainadapt {' '.join(arguments)}: {seconds:.2f} s")


if __name__ == "__main__":
    main()
