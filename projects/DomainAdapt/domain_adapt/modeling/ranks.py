"""Statistics over all the processes of a job, so that each remembers the same."""

import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor


def sum_over_ranks(local: Tensor) -> Tensor:
    """The total. Its gradient is right once DistributedDataParallel has averaged the ranks'."""
    ranks = comm.get_world_size()
    if ranks == 1:
        return local
    total = local.detach().clone()
    dist.all_reduce(total)
    return total + ranks * (local - local.detach())


def mean_over_ranks(local: Tensor) -> Tensor:
    return sum_over_ranks(local) / comm.get_world_size()
