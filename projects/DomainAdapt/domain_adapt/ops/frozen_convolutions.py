"""Convolutions on a CPU in fp32, for a network whose weights no longer change."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .cpu_convolutions import suits_winograd
from .winograd import convolve, winograd_kernels

Arguments = dict[str, Any]
_CONV = "input", "weight", "bias", "stride", "padding", "dilation", "groups"
_CONV_DEFAULTS = {"bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1}


def _conv_arguments(args: Any, kwargs: Any) -> Arguments:
    return _CONV_DEFAULTS | dict(zip(_CONV, args, strict=False)) | kwargs


class _Readers(TorchFunctionMode):
    """Notes each convolution's output, and what is then computed from it."""

    def __init__(self) -> None:
        super().__init__()
        self.outputs: dict[Tensor, Tensor] = {}  # to the weight that made it
        self.norms: dict[Tensor, list[Arguments | None]] = defaultdict(list)  # by that weight
        self.normalised: dict[Tensor, set[Tensor | None]] = defaultdict(set)  # by running mean

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, norm = func(*args, **(kwargs or {})), None
        if func is F.batch_norm:
            norm = inspect.signature(func).bind(*args, **kwargs).arguments
            self.normalised[norm["running_mean"]].add(self.outputs.get(norm["input"]))
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            for leaf in tree_leaves((args, kwargs)):
                if isinstance(leaf, Tensor) and leaf in self.outputs:
                    self.norms[self.outputs[leaf]].append(norm)
        if func is F.conv2d:
            self.outputs[result] = _conv_arguments(args, kwargs or {})["weight"]
        return result


def foldable_norms(trial: Callable[[], object]) -> dict[Tensor, Arguments]:
    """By a convolution's weight, the arguments of the frozen batch norm that alone reads its
    output, and reads nothing else. `trial` runs the network once."""
    with torch.no_grad(), _Readers() as seen:
        trial()
    calls = list(seen.outputs.values())
    return {
        weight: norm
        for weight, (norm, *others) in seen.norms.items()
        if norm and not (others or norm["training"]) and isinstance(weight, nn.Parameter)
        if seen.normalised[norm["running_mean"]] == {weight}
        if sum(other is weight for other in calls) == 1
    }


class _Filter:
    """One convolution's weights with its norm folded in, in each form that has been needed."""

    def __init__(self, weight: Tensor, bias: Tensor | None, norm: Arguments | None) -> None:
        self._weight, self.bias, self._scale = weight, bias, None
        if norm:
            gain, shift = (norm[k] if norm[k] is not None else v for k, v in _NO_AFFINE.items())
            self._scale = gain * (norm["running_var"] + norm["eps"]).rsqrt()
            self.bias = shift + self._scale * ((0 if bias is None else bias) - norm["running_mean"])

    def _folded(self) -> Tensor:
        if self._scale is None:
            return self._weight
        return self._weight * self._scale.view(-1, 1, 1, 1)

    weight = cached_property(_folded)

    @cached_property
    def kernels(self) -> Tensor:
        return winograd_kernels(self._folded()).mT.contiguous().mT  # as the product reads them


_NO_AFFINE = {"weight": 1.0, "bias": 0.0}


class FrozenConvolutions(TorchFunctionMode):
    """Folds frozen norms, and transforms each kernel once. The network itself is left as it is."""

    def __init__(self, norms: dict[Tensor, Arguments]) -> None:
        super().__init__()
        self._norms, self._filters = norms, dict[Tensor, _Filter]()
        self._folded_means = {norm["running_mean"] for norm in norms.values()}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.batch_norm and args[1] in self._folded_means:
            return args[0]
        if func is F.conv2d:
            call = _conv_arguments(args, kwargs or {})
            if isinstance(call["weight"], nn.Parameter):  # and not computed anew at each call
                return self._conv2d(**call)
        return func(*args, **(kwargs or {}))

    def _conv2d(self, input: Tensor, weight: Tensor, bias: Tensor | None, **shape: Any) -> Tensor:
        if weight not in self._filters:
            self._filters[weight] = _Filter(weight, bias, self._norms.get(weight))
        own = self._filters[weight]
        if suits_winograd(input, weight, **shape):
            return convolve(input, own.kernels, own.bias, _pair(shape["padding"])[0])
        return F.conv2d(input, own.weight, own.bias, **shape)
