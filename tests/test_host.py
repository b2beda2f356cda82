import os

import pytest
import torch

from domain_adapt import host


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_cpu_gets_bf16_only_where_it_is_native(native, expected, monkeypatch):
    monkeypatch.setattr(host, "cpu_has_bf16", lambda: native)
    assert host.choose_precision("auto", torch.device("cpu")) == expected
    assert host.choose_precision("fp32", torch.device("cpu")) == torch.float32


@pytest.mark.parametrize(
    ("generation", "expected"), [(6, torch.float32), (7, torch.float16), (9, torch.bfloat16)]
)
def test_a_gpus_precision_follows_its_generation(generation, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (generation, 0))
    assert host.choose_precision("auto", torch.device("cuda")) == expected


def test_a_job_counts_only_its_own_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert host.choose_workers(torch.device("cuda")) == 3
