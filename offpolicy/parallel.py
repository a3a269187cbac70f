"""Mapping work over an executor, in order and with a bounded number of results waiting."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import polars as pl

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# A caller's executor does not tell its size, so keep enough tasks in flight for a large one.
_TASKS_IN_FLIGHT = 64


def ordered_map(
    work: Callable[[Item], Outcome], items: Sequence[Item], executor: Executor | None = None
) -> Iterator[Outcome]:
    """`map(work, items)` on the executor, or else on as many threads as Polars has."""
    threads = pl.thread_pool_size()
    _keep_freed_memory()
    if executor is not None:
        yield from _windowed(work, items, executor, _TASKS_IN_FLIGHT)
    elif len(items) <= 1 or threads == 1:
        yield from map(work, items)
    else:
        with ThreadPoolExecutor(threads) as pool:
            yield from _windowed(work, items, pool, threads + 1)


def _keep_freed_memory() -> None:
    """Stops glibc from returning each batch's arrays to the system, only to fault them in again.

    It raises its thresholds for that to the size of the largest block, up to 32 MiB, ever freed.
    """
    np.empty(31 << 20, dtype=np.uint8)


def _windowed(
    work: Callable[[Item], Outcome], items: Sequence[Item], executor: Executor, window: int
) -> Iterator[Outcome]:
    waiting: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            waiting.append(executor.submit(work, item))
            if len(waiting) > window:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()
