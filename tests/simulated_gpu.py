"""A GPU for a machine that has none, to find tensors left on the CPU and needless waits.

FakeTensorMode cannot serve: Detectron2's losses branch on values, which its tensors lack, and a CPU
build of PyTorch cannot index a `cuda` tensor. These have the values of a CPU tensor, and claim to
be on the one other device that every build has.
"""

import traceback
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
GPU = torch.device("meta")
# Their result, or its size, goes to the CPU.
_WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.equal}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class GpuTensor(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=GPU)
        tensor.values_ = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("outside SimulatedGpu")

    def __repr__(self):
        return f"GpuTensor({self.values_})"

    def tolist(self):
        return self.cpu().tolist()


class _FromLists(TorchFunctionMode):
    """PyTorch would drop their values on the way to that device."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.new_tensor and args[0].device == GPU:
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(GPU)
        is_new = func in (torch.tensor, torch.as_tensor) and not isinstance(args[0], torch.Tensor)
        if is_new and kwargs.get("device") == GPU:
            return func(*args, **kwargs | {"device": None}).to(GPU)
        return func(*args, **kwargs)


class SimulatedGpu(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = []  # the place of each

    @contextmanager
    def in_use(self):
        with _FromLists(), self:
            yield

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, op = kwargs or {}, func.overloadpacket
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        from_gpu = any(isinstance(x, GpuTensor) for x in tensors)
        on_gpu = kwargs["device"] == GPU if kwargs.get("device") else from_gpu
        if not (from_gpu or on_gpu):
            return func(*args, **kwargs)

        indices = [x for x in args[1] if x is not None] if op in _INDEXING else []
        may_mix = indices if isinstance(args[0] if args else None, GpuTensor) else []
        left = [x for x in tensors if not isinstance(x, GpuTensor) and x.ndim]
        if from_gpu and op is not aten.copy_ and {*map(id, left)} - {*map(id, may_mix)}:
            raise RuntimeError(f"{func} has tensors on both the CPU and the GPU.")
        is_a_fill = op is not aten.index and len(indices) == 1 and not args[2].ndim
        by_mask = any(x.dtype == torch.bool for x in indices) and not is_a_fill
        if from_gpu and (op in _WAITING or by_mask or not on_gpu):
            self.waits.append(_caller())

        plain_args, plain = tree_map_only(GpuTensor, lambda x: x.values_, (args, kwargs))
        if plain.get("device"):
            plain["device"] = torch.device("cpu")
        result = func(*plain_args, **plain)
        if not on_gpu or (op is aten.copy_ and not isinstance(args[0], GpuTensor)):
            return result
        result = tree_map_only(torch.Tensor, GpuTensor, result)
        return return_and_correct_aliasing(func, args, kwargs, result)


def _caller():
    ours = (f for f in traceback.extract_stack() if "domain_adapt" in Path(f.filename).parts)
    *_, frame = ours
    return f"{Path(frame.filename).name}:{frame.name}"
