import json
import math
import shutil
from functools import partial

import pytest
import torch
from detectron2.utils import comm

from domain_adapt import InputError
from domain_adapt.checkpoint.weights import read_weights
from domain_adapt.config.io import load_config, merge
from domain_adapt.data.loading import TrainingBatches
from domain_adapt.engine import trainer
from domain_adapt.engine.hooks import StateSaver
from domain_adapt.engine.solver import lr_factor
from domain_adapt.errors import DivergedError, StoppedError
from domain_adapt.methods import METHODS
from domain_adapt.modeling.baselines.adversarial import PixelAdversarial
from domain_adapt.recipes.run import Run
from domain_adapt.recipes.run_folder import RunFolder
from domain_adapt.recipes.schedule import divide_steps
from domain_adapt.recipes.stages import list_stages
from helpers import EAGER, assert_same_weights, write


def stop_after(step, monkeypatch):
    def before_step(hook):
        hook._stop_asked = hook.trainer.iter == step

    monkeypatch.setattr(StateSaver, "before_step", before_step)


@pytest.mark.parametrize(
    ("method", "step", "workers"),
    [
        ("i3net", 0, 0),
        ("i3net", 2, 0),
        ("i3net", 5, 2),
        ("source-only", 7, 0),  # while the weights are being averaged
        ("dunit", 3, 0),
        *[pytest.param(method, 4, 0, marks=pytest.mark.slow) for method in METHODS],
    ],
)
def test_a_resumed_run_is_bit_identical(adapt, method, step, workers, tmp_path, monkeypatch):
    adapt = partial(adapt, method=method, steps=8)
    opts = EAGER * (method in ("self-training", "teacher", "dt-pl"))
    adapt(tmp_path / "whole", *opts)
    stop_after(step, monkeypatch)
    with pytest.raises(StoppedError):
        adapt(tmp_path / "parts", *opts)
    adapt(tmp_path / "parts", *opts, "DATALOADER.NUM_WORKERS", workers, resume=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")
    whole, parts = (RunFolder(tmp_path / name).read_metrics() for name in ("whole", "parts"))
    assert [row["total_loss"] for row in parts] == [row["total_loss"] for row in whole]


def test_no_test_or_target_label_steers_a_run(adapt, pair, tmp_path):
    bare = shutil.copytree(
        pair / "test", tmp_path / "bare", ignore=shutil.ignore_patterns("*.json")
    )
    adapt(tmp_path / "without", target=bare)
    adapt(tmp_path / "with", "TEST.EVAL_PERIOD", 1, target=pair / "test", test=pair / "test")
    assert_same_weights(tmp_path / "without", tmp_path / "with")
    assert "test/AP50" in RunFolder(tmp_path / "with").read_metrics()[-1]


def test_an_earlier_run_is_never_overwritten(adapt, finished_run, tmp_path):
    with pytest.raises(InputError, match="--resume"):
        adapt(finished_run)
    write(tmp_path / "config.yaml", "mine")
    with pytest.raises(InputError, match="did not write"):
        adapt(tmp_path, resume=True)


def test_two_runs_cannot_share_a_folder(adapt, tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(InputError, match="Another run"):
        adapt(tmp_path)


def test_resuming_something_else_names_the_difference(adapt, pair, tmp_path):
    source = shutil.copytree(pair / "source", tmp_path / "source")
    adapt(tmp_path / "run", steps=1)
    adapt(tmp_path / "run", steps=1, source=source, resume=True)
    with pytest.raises(InputError, match="SEED was 0 and is now 4"):
        adapt(tmp_path / "run", steps=1, seed=4, resume=True)
    content = json.loads((source / "annotations.json").read_text())
    content["annotations"][0]["bbox"][0] += 1
    write(source / "annotations.json", content)
    with pytest.raises(InputError, match="the source data has changed"):
        adapt(tmp_path / "run", steps=1, source=source, resume=True)


def break_pixel_loss(monkeypatch, when):
    forward = PixelAdversarial.forward

    def broken(term, step):
        return {
            name: loss * (math.nan if when(step) else 1)
            for name, loss in forward(term, step).items()
        }

    monkeypatch.setattr(PixelAdversarial, "forward", broken)


def test_a_non_finite_step_never_reaches_the_weights(adapt, tmp_path, monkeypatch):
    break_pixel_loss(monkeypatch, lambda step: step.progress == 0)
    adapt(tmp_path)
    assert all(
        value.isfinite().all()
        for value in read_weights(str(tmp_path / "model_final.pth")).state.values()
    )


def test_lasting_divergence_stops_and_names_the_term_and_the_images(adapt, tmp_path, monkeypatch):
    break_pixel_loss(monkeypatch, lambda step: step.progress > 0)
    monkeypatch.setattr(trainer, "MAX_SKIPPED_STEPS", 2)
    with pytest.raises(DivergedError, match=r"loss_pixel_adv.*source/\d+\.jpg"):
        adapt(tmp_path, "SOLVER.CHECKPOINT_PERIOD", 1)
    assert torch.load(tmp_path / "checkpoints/adapt/state.pth")["next_step"] == 3


@pytest.mark.parametrize(
    ("config", "steps", "batch"), [("Base-RetinaNet-R18.yaml", 3, 4), ("Base-SSD300.yaml", 1, 2)]
)
def test_accumulation_equals_the_large_batch(adapt, config, steps, batch, tmp_path):
    opts = ["SOLVER.OPTIMIZER", "SGD", "SOLVER.BASE_LR", 0.01, "SOLVER.IMS_PER_BATCH", batch]
    opts += ["SOLVER.CLIP_GRADIENTS.ENABLED", False, "SOLVER.WEIGHT_DECAY", 0]
    opts += ["MODEL.TIMM.NAME", "vgg16.tv_in1k"] * ("SSD" in config)
    options = {"steps": steps, "method": "source-only", "config_file": config}
    results = []
    for passes in 1, 2:
        adapt(tmp_path / str(passes), *opts, "SOLVER.ACCUMULATE", passes, **options)
        results.append(read_weights(str(tmp_path / str(passes) / "model_final.pth")).state)
    start = Run(load_config(tmp_path / "1/config.yaml"), resume=True).initial.state
    whole, parts = (torch.cat([(own[k] - start[k]).flatten() for k in start]) for own in results)
    assert (whole - parts).norm() < 1e-2 * whole.norm()


@pytest.mark.parametrize("total", [1, 2, 7, 1000])
def test_stages_divide_the_steps(total):
    burn_in, adapting = divide_steps(load_config("methods/i3net.yaml"), total)
    assert [*burn_in.steps, *adapting.steps] == list(range(total))
    assert len(burn_in.steps) == int(0.4 * total)
    assert (burn_in.cfg.ADAPT.TERMS, len(adapting.cfg.ADAPT.TERMS)) == ([], 4)


def test_the_papers_schedule_scales_with_the_run():
    solver = load_config("ssd300/i3net.yaml").SOLVER
    factors = [lr_factor(solver, step, 72380) for step in (80, 160, 51690, 51710)]
    assert factors == pytest.approx([0.5, 1, 1, 0.1], rel=0.01)
    assert [lr_factor(solver, step, 70) for step in (14, 49, 51)] == pytest.approx([1, 1, 0.1])


def test_the_config_cannot_change_once_it_is_resolved(finished_run):
    run = Run(load_config(finished_run / "config.yaml"), resume=True)
    for cfg in run.cfg, *(stage.cfg for stage in list_stages(run.cfg, 10)):
        with pytest.raises(AttributeError, match="immutable"):
            cfg.SOLVER.BASE_LR = 1.0
        with pytest.raises(AttributeError, match="immutable"):
            merge(cfg, {"SOLVER.BASE_LR": 1.0})


@pytest.mark.parametrize(
    ("name", "factors"),
    [("WarmupCosineLR", [1, 0.8536, 0.5, 0.1464]), ("WarmupHalfLinearLR", [1, 1, 1, 0.5])],
)
def test_the_curves_of_the_rate(name, factors):
    opts = ["SOLVER.LR_SCHEDULER_NAME", name, "SOLVER.WARMUP_ITERS", 0]
    solver = load_config("Base-Schedule.yaml", opts).SOLVER
    assert [lr_factor(solver, step, 4) for step in range(4)] == pytest.approx(factors, abs=1e-4)


@pytest.mark.parametrize(("ranks", "batches"), [(1, [4, 2, 4]), (4, [4, 4, 4]), (6, [6, 6, 6])])
def test_a_batch_grows_to_give_every_process_an_image(ranks, batches, monkeypatch):
    monkeypatch.setattr(comm, "get_world_size", lambda: ranks)
    slots = divide_steps(load_config(METHODS["dunit"]), 10)
    assert [slot.cfg.SOLVER.IMS_PER_BATCH for slot in slots] == batches


def test_a_run_follows_cudnn_benchmark(adapt, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    adapt(tmp_path, "CUDNN_BENCHMARK", True, steps=1)
    assert torch.backends.cudnn.benchmark


def test_a_run_ends_without_mosaics(adapt, tmp_path, monkeypatch):
    made, mosaic = [], TrainingBatches._mosaic
    monkeypatch.setattr(TrainingBatches, "_mosaic", lambda *call: made.append(1) or mosaic(*call))
    monkeypatch.setattr(trainer.Trainer, "_detector_is_finite", lambda _: True)
    adapt(tmp_path, "INPUT.MOSAIC", 1, method="source-only", steps=12)
    assert len(made) == 9 * 2
