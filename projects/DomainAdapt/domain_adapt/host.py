"""Every choice that depends on the machine: device, precision, workers and memory."""

import ctypes
import os
import platform
from pathlib import Path

import torch

from .errors import InputError, require_choice

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def require_device(name: str) -> torch.device:
    require_choice("MODEL.DEVICE", name.partition(":")[0], ["cpu", "cuda"])
    if name != "cpu" and not torch.cuda.is_available():
        raise InputError(f"MODEL.DEVICE is {name}, but PyTorch sees no GPU. Set it to cpu.")
    if name != "cpu":  # cuDNN compiles its attention anew for each size of image
        torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device(name)


def cpu_has_bf16() -> bool:
    info = Path("/proc/cpuinfo")
    flags = info.read_text().split() if info.exists() else []
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(flags)


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """`auto` takes 16 bits only where the hardware has them: emulated, they are slower."""
    require_choice("MODEL.PRECISION", name, ["auto", *PRECISIONS])
    if name != "auto":
        return PRECISIONS[name]
    if device.type == "cpu":
        return torch.bfloat16 if cpu_has_bf16() else torch.float32
    generation = torch.cuda.get_device_capability(device)[0]
    return {8: torch.bfloat16, 7: torch.float16}.get(min(generation, 8), torch.float32)


def choose_workers(device: torch.device) -> int:
    """Loader processes. On a small CPU they would only take cores from the model."""
    if device.type == "cpu":
        return torch.get_num_threads() // 8
    return max(1, min(8, usable_cores() // torch.cuda.device_count() - 1))


def usable_cores() -> int:
    """A cluster gives a job some of a machine's cores, and counting all would overload those."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def keep_freed_memory() -> None:
    """Stops glibc from returning each large tensor to the kernel, which faults it back in page by
    page on the next step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        trim_threshold, mmap_max = -1, -4  # from <malloc.h>
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**31 - 1)
