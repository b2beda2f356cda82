import pytest
import torch
from detectron2.utils.events import EventStorage

import domain_adapt
from domain_adapt import host
from domain_adapt.data.synthetic import generate_pair
from helpers import TINY


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def _same_on_every_host():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "cpu_has_bf16", lambda: False)
        patch.setattr(host, "default_device", lambda: "cpu")
        yield


@pytest.fixture
def storage():
    with EventStorage() as storage:
        yield storage


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    return generate_pair(tmp_path_factory.mktemp("pair"), source=12, target=10, test=6, size=64)


@pytest.fixture(scope="session")
def adapt(pair):
    """`domain_adapt.adapt` with a tiny model on the tiny pair."""

    def run(output, *opts, **options):
        parts = {name: pair / name for name in ("source", "target")}
        options = parts | {"steps": 5, "method": "i3net"} | options
        return domain_adapt.adapt(output=output, opts=[*TINY, *opts], **options)

    return run


@pytest.fixture(scope="session")
def finished_run(adapt, pair, tmp_path_factory):
    """A run that is long enough to detect something."""
    output = tmp_path_factory.mktemp("finished")
    adapt(output, "SOLVER.TRUNK_LR_FACTOR", 1, test=pair / "test", steps=40)
    return output
