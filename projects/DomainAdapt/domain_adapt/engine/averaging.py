"""The mean of a detector's weights over the end of a stage, which is steadier than the last."""

from typing import Any

import torch
from torch import Tensor, nn


class WeightAverage:
    def __init__(self, model: nn.Module, share: float, steps: range) -> None:
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.first_step = steps.stop - int(share * len(steps))
        self.means: list[Tensor] = []
        self.count = 0

    @torch.no_grad()
    def update(self, step: int) -> None:
        if step >= self.first_step:
            self.means = self.means or [parameter.clone() for parameter in self.parameters]
            self.count += 1
            for mean, parameter in zip(self.means, self.parameters, strict=True):
                mean.lerp_(parameter, 1 / self.count)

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
