"""Detectron2 asserts that boxes are finite. These tell a diverged network from a fault in code."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

from torch import Tensor, nn

Result = TypeVar("Result")
BOX_ERRORS = AssertionError, FloatingPointError


def _watched(
    model: nn.Module, hook: Callable[[Tensor], Tensor | None], work: Callable[[], Result]
) -> Result:
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                hooks.enter_context(layer.register_forward_hook(lambda *call: hook(call[2])))
        return work()


def with_bounded_outputs(model: nn.Module, work: Callable[[], Result]) -> Result:
    """Does `work` with every layer's output in [-1, 1]. What still fails is no divergence."""
    return _watched(model, lambda output: output.nan_to_num().clamp(-1, 1), work)


def stays_finite(model: nn.Module, work: Callable[[], object]) -> bool:
    """Whether every layer's output is finite during `work`."""
    finite: list[Tensor] = []
    _watched(model, lambda output: finite.append(output.isfinite().all()), work)
    return all(finite)
