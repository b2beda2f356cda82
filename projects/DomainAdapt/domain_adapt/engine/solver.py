"""The optimiser, and the learning rate as a pure function of the step."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import get_default_optimizer_params
from detectron2.solver.build import reduce_param_groups
from fvcore.common.param_scheduler import (
    CompositeParamScheduler,
    ConstantParamScheduler,
    CosineParamScheduler,
    LinearParamScheduler,
)
from torch import nn

from ..errors import require_choice
from ..modeling import DomainAdaptiveDetector

_CURVES = {
    "WarmupCosineLR": CosineParamScheduler(1, 0),
    "WarmupHalfLinearLR": CompositeParamScheduler(  # DRIT's
        [ConstantParamScheduler(1), LinearParamScheduler(1, 0)], [0.5, 0.5], ["rescaled"] * 2
    ),
}


def build_optimizer(cfg: CfgNode, model: DomainAdaptiveDetector) -> torch.optim.Optimizer:
    solver = cfg.SOLVER
    require_choice("SOLVER.OPTIMIZER", solver.OPTIMIZER, ["SGD", "Adam", "AdamW"])
    schedules = ["WarmupMultiStepLR", *_CURVES]
    require_choice("SOLVER.LR_SCHEDULER_NAME", solver.LR_SCHEDULER_NAME, schedules)
    usual_groups = get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay=solver.WEIGHT_DECAY,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    )
    factors = dict.fromkeys(model.detector.trunk_parameters(), solver.TRUNK_LR_FACTOR)
    for module in model.modules():
        if hasattr(module, "lr_factor"):
            factors |= dict.fromkeys(module.parameters(), module.lr_factor)
    groups = [
        group | {"params": [p], "initial_lr": group["lr"] * factors.get(p, 1.0)}
        for group in usual_groups
        for p in group["params"]
    ]
    if solver.DISCRIMINATOR.BASE_LR:
        discriminators = [p for name, p in model.named_parameters() if ".discriminator." in name]
        groups.append(_discriminator_group(solver.DISCRIMINATOR, discriminators))
    groups = reduce_param_groups(groups)  # a later group overrides an earlier one
    if solver.OPTIMIZER != "SGD":
        adam = getattr(torch.optim, solver.OPTIMIZER)
        return adam(groups, betas=(solver.MOMENTUM, 0.999), fused=True)
    sgd = torch.optim.SGD(groups, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV, fused=True)
    sgd.register_step_pre_hook(_start_momentum_at_zero)
    return sgd


def _start_momentum_at_zero(sgd: torch.optim.Optimizer, *_: Any) -> None:
    """Fused SGD fails on a parameter with no momentum among ones that have it, and a term's
    parameters may get their first gradient late."""
    for group in sgd.param_groups:
        for parameter in group["params"] if group["momentum"] else ():
            if parameter.grad is not None and parameter not in sgd.state:
                sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def _discriminator_group(options: CfgNode, parameters: list[nn.Parameter]) -> dict[str, Any]:
    """A discriminator that lags makes the features overshoot, and the two circle each other for
    longer than a short run lasts. One that learns quickly lets them settle."""
    return {
        "params": parameters,
        "initial_lr": options.BASE_LR,
        "weight_decay": options.WEIGHT_DECAY,
        "momentum": options.MOMENTUM,  # SGD's name for it, and then AdamW's
        "betas": (options.MOMENTUM, 0.999),
    }


def lr_factor(solver: CfgNode, step: int, steps: int) -> float:
    """For a step counted within its stage. Milestones under 1 are shares of the stage, and the
    warm-up takes a fifth of it at most, so that one schedule suits any budget."""
    if curve := _CURVES.get(solver.LR_SCHEDULER_NAME):
        factor = curve(step / steps)
    else:
        factor = solver.GAMMA ** sum(step >= (at * steps if at < 1 else at) for at in solver.STEPS)
    warmed = min(1.0, (step + 1) / (min(solver.WARMUP_ITERS, steps // 5) + 1))
    return factor * LinearParamScheduler(solver.WARMUP_FACTOR, 1)(warmed)
