import threading
from itertools import count, islice

import numpy as np
import pytest
import torch

import domain_adapt
from domain_adapt.inference.cores import map_on_cores


@pytest.fixture
def two_cores():
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(usual)


@pytest.mark.usefixtures("two_cores")
def test_two_items_are_worked_on_at_once_with_a_core_each():
    meeting = threading.Barrier(2, timeout=30)

    def work(item):
        meeting.wait()
        return item, torch.get_num_threads()

    assert list(map_on_cores(work, range(6), True)) == [(item, 1) for item in range(6)]
    assert list(map_on_cores(lambda _: torch.get_num_threads(), ["alone"], True)) == [2]


@pytest.mark.usefixtures("two_cores")
def test_an_endless_stream_is_read_only_a_little_ahead():
    stream = count()
    assert list(islice(map_on_cores(abs, stream, True), 5)) == [0, 1, 2, 3, 4]
    assert next(stream) <= 8
    assert torch.get_num_threads() == 2


@pytest.mark.usefixtures("two_cores")
def test_a_list_gives_what_its_images_give_alone(finished_run, pair):
    detector = domain_adapt.load(finished_run / "model_final.pth", threshold=0.05)
    files = sorted((pair / "test").glob("*.jpg"))
    for together, file in zip(detector(files), files, strict=True):
        assert len(together)
        np.testing.assert_allclose(together.boxes[:3], detector(file).boxes[:3], atol=0.01)
