import pytest
import torch
from detectron2.utils.events import EventStorage

from domain_adapt.config.io import load_config
from domain_adapt.data.loading import to_gpu
from domain_adapt.methods import METHODS
from domain_adapt.recipes.run import Run
from domain_adapt.recipes.schedule import BURN_IN
from domain_adapt.recipes.stages import list_stages
from helpers import EAGER, TINY
from simulated_gpu import GPU, SimulatedGpu

# Where a size depends on values: in choosing detections, regions or instances.
SELECTING = "detections", "pseudo_labels", "choose_instances", "dunit.py", "rcnn.py"


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    return SimulatedGpu()


def test_a_tensor_left_on_the_cpu_is_found(gpu):
    with gpu.in_use(), pytest.raises(RuntimeError, match="both the CPU and the GPU"):
        torch.ones(2, device=GPU) + torch.ones(2)


@pytest.mark.parametrize("method", METHODS)
def test_a_step_stays_on_the_gpu_and_seldom_waits_for_it(method, gpu, pair, tmp_path):
    opts = ["DATASETS.PAIR", pair, "OUTPUT_DIR", tmp_path, *TINY, *EAGER, "ADAPT.START", 0]
    run = Run(load_config(METHODS[method], opts))
    state = run.new_state(run.cfg)
    for stage in list_stages(run.cfg, 100):
        if stage.trains and stage.slot.name != BURN_IN:
            trainer = stage.trainer(state)
            trainer.iter = trainer.steps[-1]
            with gpu.in_use(), EventStorage(1) as trainer.storage:
                trainer.model.to(GPU)
                gpu.waits.clear()
                losses = trainer._backward(to_gpu(trainer.batches[trainer.iter], GPU))
            waits = [place for place in gpu.waits if not any(x in place for x in SELECTING)]
            assert losses
            assert waits.count("dense.py:_losses") <= 4  # once for each labelled view
            others = [place for place in waits if place != "dense.py:_losses"]
            assert others == ["trainer.py:_backward"] or method == "daf"  # to read the losses
