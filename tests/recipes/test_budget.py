"""--minutes, on a clock that only the work itself moves."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from domain_adapt import InputError
from domain_adapt.config.io import load_config
from domain_adapt.engine.hooks import StateSaver
from domain_adapt.engine.trainer import Trainer
from domain_adapt.errors import StoppedError
from domain_adapt.inference.translators import ColorMatching
from domain_adapt.labelling import OwnDetector
from domain_adapt.modeling import Detector
from domain_adapt.recipes import timing
from domain_adapt.recipes.run_folder import RunFolder
from domain_adapt.workflows.adapt import train
from helpers import EAGER, assert_same_weights

HOUR = 3600.0  # next to which the real time is nothing


@pytest.fixture
def clock(monkeypatch):
    clock, real = SimpleNamespace(spent=0.0, slowness=lambda trainer: 1.0), time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() + clock.spent)

    def charge(owner, name, hours):
        work = getattr(owner, name)

        def charged(*arguments):
            clock.spent += HOUR * hours(*arguments)
            return work(*arguments)

        monkeypatch.setattr(owner, name, charged)

    charge(Trainer, "run_step", lambda own: len(own.model.views) * clock.slowness(own))
    charge(Detector, "detect", lambda _, records, *__: 0.05 * len(records))
    charge(ColorMatching, "__call__", lambda *_: 0.5)
    return clock


def timed_run(adapt, output, *opts, hours=80, **options):
    adapt(
        output, "SOLVER.CHECKPOINT_SECONDS", 1e9, *opts, steps=None, minutes=60 * hours, **options
    )
    return load_config(output / "config.yaml").SOLVER


@pytest.mark.parametrize("method", ["source-only", "i3net", "color-matching"])
def test_a_run_ends_on_time(adapt, clock, method, tmp_path):
    timed_run(adapt, tmp_path, method=method)
    assert clock.spent / HOUR == pytest.approx(80, rel=0.05)


@pytest.mark.parametrize("slowness", [0.7, 1.5])
def test_a_later_stage_makes_up_for_a_wrong_timing(adapt, clock, slowness, tmp_path):
    clock.slowness = lambda trainer: slowness if trainer.steps.stop < 1000 else 1
    solver = timed_run(adapt, tmp_path, method="source-only")
    assert clock.spent / HOUR == pytest.approx(80, rel=0.05)
    assert (sum(solver.STAGE_STEPS) > solver.MAX_ITER) == (slowness < 1)


@pytest.mark.parametrize("ap50", [0, 100])
def test_the_time_for_labelling_goes_to_labels_or_to_training(
    adapt, clock, ap50, tmp_path, monkeypatch
):
    monkeypatch.setattr(OwnDetector, "examine", lambda *_: np.full(3, float(ap50)))
    opts = [*EAGER, "ADAPT.GUARD.MIN_AP50", 50, "ADAPT.LABELLER.CONFIG", ""]
    timed_run(adapt, tmp_path, *opts, method="auto")
    assert clock.spent / HOUR == pytest.approx(80, rel=0.05)
    assert (tmp_path / "checkpoints/adapt/labels.npz").exists() == bool(ap50)


def test_the_minutes_count_from_the_commands_start(adapt, clock, tmp_path):
    timed_run(adapt, tmp_path, method="source-only", started=time.monotonic() - 50 * HOUR)
    assert clock.spent / HOUR == pytest.approx(30, abs=2)


def test_the_saved_plan_resumes_and_repeats_exactly(adapt, clock, tmp_path, monkeypatch):
    clock.slowness = lambda trainer: 0.5 if trainer.steps.stop < 1000 else 1
    stop = lambda hook: setattr(hook, "_stop_asked", hook.trainer.name == "adapt")  # noqa: E731
    with monkeypatch.context() as patch:
        patch.setattr(StateSaver, "before_step", stop)
        with pytest.raises(StoppedError):
            timed_run(adapt, tmp_path / "timed", hours=50)
    planned = load_config(tmp_path / "timed/config.yaml", ["OUTPUT_DIR", tmp_path / "again"])
    assert sum(planned.SOLVER.STAGE_STEPS) > planned.SOLVER.MAX_ITER
    with pytest.raises(InputError, match="MINUTES was 3000"):
        timed_run(adapt, tmp_path / "timed", hours=9, resume=True)
    assert timed_run(adapt, tmp_path / "timed", hours=50, resume=True) == planned.SOLVER
    train(planned)
    assert_same_weights(tmp_path / "timed", tmp_path / "again")


def test_batches_that_workers_got_ahead_do_not_set_the_pace(clock):
    """Four workers each deliver a batch every 8 seconds, after a first step that lets them rest."""
    waits = iter([30.0, *[0.0] * 8, *[8.0, 0.0, 0.0, 0.0] * 50])
    trainer = SimpleNamespace(
        cfg=load_config("methods/source-only.yaml", ["DATALOADER.NUM_WORKERS", 4]),
        steps=range(1000),
        run_step=lambda: setattr(clock, "spent", clock.spent + next(waits)),
    )
    assert timing.seconds_a_step(trainer, allowance=1.0) == pytest.approx(2, abs=0.01)


def test_a_budget_too_small_to_time_still_trains_a_step(adapt, tmp_path):
    adapt(tmp_path, steps=None, minutes=1e-6)
    assert len(RunFolder(tmp_path).read_metrics()) == 1


def test_steps_by_stage_must_fit_the_stages(adapt, tmp_path):
    with pytest.raises(InputError, match=r"STAGE_STEPS must be empty, or like \[2, 3\]"):
        adapt(tmp_path, "SOLVER.STAGE_STEPS", [4])
