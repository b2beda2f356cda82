"""Signals, kills, a full disk and several ranks, with real processes."""

import json
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from domain_adapt.methods import METHODS
from domain_adapt.recipes.run_folder import RunFolder
from helpers import EAGER, TINY, TINY_LABELLER, TRAIN_NET, assert_same_weights, write

STEPS = 40
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def command(pair):
    def build(output, *arguments, method="i3net", program=TRAIN_NET):
        opts = [*TINY, "DATASETS.PAIR", pair, "SOLVER.MAX_ITER", STEPS, "OUTPUT_DIR", output]
        return list(
            map(str, [*program, "--config-file", f"methods/{method}.yaml", *opts, *arguments])
        )

    return build


def finish(command, **options):
    return subprocess.run(
        command, env=ONE_THREAD, capture_output=True, text=True, timeout=300, **options
    )


def start_training(command):
    """Returns once the run has shown progress, or is over."""
    process = subprocess.Popen(
        command, env=ONE_THREAD, stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    next((line for line in process.stderr if " left" in line), None)
    return process


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken")
    finish(command(output), check=True)
    return output


@pytest.mark.parametrize(
    ("number", "workers"),
    [(signal.SIGINT, 2), *(pytest.param(signal.SIGTERM, n, marks=slow) for n in (0, 2))],
)
def test_a_signal_saves_first(command, unbroken, number, workers, tmp_path):
    process = start_training(command(tmp_path, "DATALOADER.NUM_WORKERS", workers))
    for worker in psutil.Process(process.pid).children() if number == signal.SIGTERM else ():
        worker.terminate()  # as a cluster's scheduler does
    os.killpg(process.pid, number)
    assert process.wait(60) == 130
    assert "Traceback" not in process.stderr.read()
    assert "Resuming at step" in finish(command(tmp_path, "--resume"), check=True).stderr
    assert_same_weights(unbroken, tmp_path)


@pytest.mark.parametrize("kills", [1, pytest.param(20, marks=slow)])
def test_kills_at_random_moments(command, unbroken, kills, tmp_path):
    moments, output = random.Random(0), tmp_path / "0"
    for kill in range(kills):
        process = start_training(command(output, "--resume", "SOLVER.CHECKPOINT_PERIOD", 1))
        time.sleep(moments.uniform(0, 0.4))
        process.kill()
        assert process.wait() in (0, -signal.SIGKILL)
        if kill == kills - 1 or (output / "model_final.pth").exists():
            finish(command(output, "--resume"), check=True)
            assert_same_weights(unbroken, output)
            output = tmp_path / str(kill + 1)


def test_a_write_that_fails_costs_only_time(command, unbroken, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    failed = finish(command(tmp_path, "SOLVER.CHECKPOINT_PERIOD", 3), preexec_fn=limit_file_size)
    assert (failed.returncode, failed.stderr.splitlines()[-1][:6]) == (1, "error:")
    assert "Traceback" not in failed.stderr
    finish(command(tmp_path, "--resume"), check=True)
    assert_same_weights(unbroken, tmp_path)


@pytest.mark.parametrize(
    "method",
    [
        "i3net",
        *[pytest.param(method, marks=slow) for method in METHODS if method != "i3net"],
    ],
)
def test_under_torchrun_the_ranks_stay_equal(command, method, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    program = [*torchrun, Path(__file__).with_name("compare_ranks.py")]
    # A translator's stage has a batch size of its own.
    passes = 1 if method.startswith(("dunit", "drit", "dt-pl")) else 2
    opts = ["SOLVER.MAX_ITER", 6, "SOLVER.IMS_PER_BATCH", 4, "SOLVER.ACCUMULATE", passes]
    if method == "auto":
        opts += ["ADAPT.LABELLER.CONFIG", write(tmp_path / "labeller.yaml", TINY_LABELLER)]
    done = finish(command(tmp_path, *opts, *EAGER, method=method, program=program))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("ranks equal") == 6


@slow
def test_a_killed_rank_ends_the_job_which_then_resumes(command, tmp_path):
    two = ["--num-gpus", 2, "SOLVER.CHECKPOINT_PERIOD", 2]
    finish(command(tmp_path / "whole", *two), check=True)
    process = start_training(command(tmp_path / "parts", *two))
    psutil.Process(process.pid).children()[-1].kill()
    assert process.wait(60) != 0
    finish(command(tmp_path / "parts", "--resume", *two), check=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")

    finish(command(tmp_path / "whole", "--eval-only"), check=True)
    one_process = json.loads((tmp_path / "whole/inference/scores.json").read_text())
    assert one_process == json.loads((tmp_path / "whole/scores.json").read_text())
    assert len(RunFolder(tmp_path / "parts").read_metrics()) == 10


@slow
def test_two_machines_train_as_two_processes_on_one_do(command, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = ["--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{free.getsockname()[1]}"]
    arguments = [tmp_path / "apart", "SOLVER.MAX_ITER", 5, *meeting, "--machine-rank"]
    with subprocess.Popen(command(*arguments, 1), env=ONE_THREAD) as second:
        finish(command(*arguments, 0), check=True)
    assert second.returncode == 0
    finish(command(tmp_path / "together", "SOLVER.MAX_ITER", 5, "--num-gpus", 2), check=True)
    assert_same_weights(tmp_path / "apart", tmp_path / "together")
