"""Starts a job's processes. Detectron2's `launch` refuses the CPU and ignores torchrun."""

import gc
import os
import signal
import tempfile
from collections.abc import Callable
from contextlib import suppress

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.utils import comm

from ..errors import InputError
from ..logs import as_a_program


def launch(
    main: Callable[[], None],
    *,
    on_gpus: bool,
    processes: int = 1,
    machines: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
) -> None:
    """Runs `main` in `processes` processes on this machine, or in this one under torchrun."""
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        _join(main, on_gpus, "env://", int(os.environ.get("LOCAL_RANK", 0)), rank, ranks)
        return
    if processes * machines == 1:
        main()
        return
    if machines > 1 and url == "auto":
        raise InputError("--num-machines needs --dist-url tcp://HOST:PORT, naming machine 0.")
    if on_gpus and processes > torch.cuda.device_count():
        raise InputError(f"--num-gpus is {processes}, but there are {torch.cuda.device_count()}.")

    with tempfile.TemporaryDirectory() as meeting_place:
        url = f"file://{meeting_place}/ranks" if url == "auto" else url
        arguments = main, on_gpus, url, processes, machines, machine_rank
        job = mp.start_processes(_spawned, arguments, processes, join=False)

        def pass_on(number: int, frame: object) -> None:
            for pid in job.pids():
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, pass_on)
        try:
            while not job.join(grace_period=2):
                pass
        except mp.ProcessExitedException as failure:
            raise SystemExit(failure.exit_code if failure.exit_code > 0 else str(failure)) from None


def _spawned(
    local_rank: int,
    main: Callable[[], None],
    on_gpus: bool,
    url: str,
    processes: int,
    machines: int,
    machine_rank: int,
) -> None:
    torch.set_num_threads(max(1, torch.get_num_threads() // processes))
    rank = machine_rank * processes + local_rank
    with as_a_program():
        _join(main, on_gpus, url, local_rank, rank, processes * machines)


def _join(
    main: Callable[[], None], on_gpus: bool, url: str, local_rank: int, rank: int, ranks: int
) -> None:
    os.environ["RANK"] = str(rank)  # the log shows rank 0's lines alone
    if on_gpus:
        torch.cuda.set_device(local_rank)
    dist.init_process_group("nccl" if on_gpus else "gloo", url, rank=rank, world_size=ranks)
    try:
        main()
    finally:
        # Whatever still holds the group keeps its threads running, and they can abort at exit.
        comm._get_global_gloo_group.cache_clear()
        gc.collect()
        dist.destroy_process_group()
