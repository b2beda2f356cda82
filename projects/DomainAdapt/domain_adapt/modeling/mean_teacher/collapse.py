"""Notices when a teacher has gone wrong, and goes back to the last good one."""

import copy
import logging

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)
PERIOD = 25  # steps in one count
_FEWEST = 0.25  # times the highest good count
_HEALTHY = 0.75
_LEAST_EVIDENCE = 10  # boxes an image, summed over a period; fewer can vanish by chance
_MOST = 4.0
_FLOOD = 50  # boxes an image; growth under this is a teacher that is learning


class CollapseGuard(nn.Module):
    """Counts a teacher's boxes. It has collapsed when they vanish, or flood the images."""

    tally: Tensor  # boxes an image, summed over the period's steps; and those steps
    good_count: Tensor
    tripped: Tensor

    def __init__(self, teacher: nn.Module) -> None:
        super().__init__()
        self.last_good = copy.deepcopy(teacher)
        self.register_buffer("tally", torch.zeros(2))
        self.register_buffer("good_count", torch.tensor(-1.0))  # none yet
        self.register_buffer("tripped", torch.tensor(False))

    def count(self, boxes: Tensor) -> None:
        self.tally += torch.stack([boxes, torch.ones_like(boxes)])

    def watch(self, teacher: nn.Module, student: nn.Module) -> None:
        """On a collapse both go back, and `tripped` says that the teacher must stay as it is."""
        if self.tally[1] < PERIOD:
            return
        count, good = (self.tally[0] / self.tally[1]).item(), self.good_count.item()
        self.tally.zero_()
        vanished = count < _FEWEST * good and good * PERIOD >= _LEAST_EVIDENCE
        if vanished or (good >= 0 and count > max(_MOST * good, _FLOOD)):
            logger.warning("The teacher's boxes an image went from %.1f to %.1f.", good, count)
            logger.warning("Going back to the last good teacher, which then stays as it is.")
            self.tripped.fill_(True)
            for model in teacher, student:
                model.load_state_dict(self.last_good.state_dict())
        elif good < 0 or (count >= _HEALTHY * good and count <= max(good, _FLOOD)):
            self.good_count.fill_(max(count, good))
            self.last_good.load_state_dict(teacher.state_dict())
