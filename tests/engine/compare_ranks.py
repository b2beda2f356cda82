"""train_net.py, where rank 1 never gets a box and every step compares the ranks' states."""

import runpy
from pathlib import Path

import torch
from detectron2.utils import comm

from domain_adapt.engine.trainer import Trainer

learn_from = Trainer.learn_from


def learn_and_compare(trainer, batch):
    for record in batch.get("source", batch.get("mixed")) * comm.get_rank():
        record["instances"] = record["instances"][:0]
    learn_from(trainer, batch)
    torch.testing.assert_close(*comm.all_gather(trainer.model.state_dict()), rtol=0, atol=0)
    if comm.is_main_process():
        print("ranks equal")


Trainer.learn_from = learn_and_compare
runpy.run_path(Path(__file__).parents[2] / "projects/DomainAdapt/train_net.py", run_name="__main__")
