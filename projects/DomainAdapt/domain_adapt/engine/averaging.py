"""The mean of a detector's weights over the end of a stage, which beats the last."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_swa_multi_avg_fn


class WeightAverage:
    """AveragedModel would hold a copy of the whole model, frozen parts too, from the first step."""

    def __init__(self, model: nn.Module, share: float, steps: range) -> None:
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.first_step = steps.stop - int(share * len(steps))
        self.means: list[Tensor] = []
        self.count = 0

    @torch.no_grad()
    def update(self, step: int) -> None:
        if step >= self.first_step:
            self.means = self.means or [parameter.clone() for parameter in self.parameters]
            get_swa_multi_avg_fn()(self.means, self.parameters, self.count)
            self.count += 1

    @torch.no_grad()
    def apply(self) -> None:
        """Gives the model the mean, if there is one."""
        for mean, parameter in zip(self.means, self.parameters, strict=False):
            parameter.copy_(mean)

    def state_dict(self) -> dict[str, Any]:
        return {"means": self.means, "count": self.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.means = [mean.to(self.parameters[0].device) for mean in state["means"]]
        self.count = state["count"]
