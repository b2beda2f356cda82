"""One image keeps several cores only partly busy, so each core gets an image of its own."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_AT_ONCE = 4  # each takes its own memory, and all share Python's lock


def map_on_cores(
    work: Callable[[Item], Result], items: Iterable[Item], at_once: bool
) -> Iterator[Result]:
    """`map`. With `at_once`, it works on a few items at a time, and reads no further ahead."""
    cores, items = torch.get_num_threads(), iter(items)
    first = list(islice(items, min(cores, _MOST_AT_ONCE) if at_once else 1))
    if (lanes := len(first)) <= 1:
        yield from map(work, chain(first, items))
        return
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(lanes, "", torch.set_num_threads, (cores // lanes,))
    try:
        for item in chain(first, items):
            pending.append(pool.submit(work, item))
            if len(pending) > lanes:
                yield pending.popleft().result()
        yield from (job.result() for job in pending)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
