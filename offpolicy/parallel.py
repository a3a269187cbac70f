"""Mapping work over an executor, in order and with a bounded number of results waiting."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import polars as pl

from offpolicy.errors import OptionError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# A caller's executor does not tell its size, so keep enough calls in flight for a large one.
_CALLS_IN_FLIGHT = 64
# A call to a cluster costs milliseconds, so a long list goes out several items at a time.
_MOST_ITEMS_PER_CALL = 4
_LEAST_CALLS = 32
_SECONDS_TO_WAIT_FOR_A_WORKER = 120


def ordered_map(
    work: Callable[[Item], Outcome],
    items: Iterable[Item],
    executor: Executor | None = None,
    count: int | None = None,
) -> Iterator[Outcome]:
    """`map(work, items)` on the executor, or else on as many threads as Polars has.

    `count` is the number of items, if they are made only as they are needed.
    """
    threads, count = pl.thread_pool_size(), len(items) if isinstance(items, Sized) else count
    assert count is not None
    if executor is not None:
        size, rest = min(max(1, count // _LEAST_CALLS), _MOST_ITEMS_PER_CALL), iter(items)
        groups = iter(lambda: list(islice(rest, size)), [])
        calls = (partial(_on_worker, work, group) for group in groups)
        yield from chain.from_iterable(_windowed(calls, executor, _CALLS_IN_FLIGHT))
        return
    _keep_freed_memory()
    if count <= 1 or threads == 1:
        yield from map(work, items)
    else:
        with ThreadPoolExecutor(threads) as pool:
            yield from _windowed((partial(work, item) for item in items), pool, threads + 1)


@contextmanager
def connected(scheduler: str | None) -> Iterator[Executor | None]:
    """The executor of the Dask cluster whose scheduler has this address, if one is given."""
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise OptionError("A scheduler needs Dask: pip install 'offpolicy[dask]'.") from None
    fix = "Give a running scheduler's address, such as tcp://127.0.0.1:8786."
    if not scheduler.strip():
        raise OptionError(f"The scheduler's address is empty. {fix}")
    try:
        client = Client(scheduler, set_as_default=False)
    except ValueError as error:
        raise OptionError(f"The scheduler's address cannot be used ({error}). {fix}") from None
    except OSError as error:
        raise ConnectionError(f"The scheduler does not answer ({error}). {fix}") from None
    with client:
        client.wait_for_workers(1, _SECONDS_TO_WAIT_FOR_A_WORKER)
        yield client.get_executor(pure=False)


def _on_worker(work: Callable[[Item], Outcome], items: list[Item]) -> list[Outcome]:
    _keep_freed_memory()
    return [work(item) for item in items]


def _keep_freed_memory() -> None:
    """Stops glibc from returning each batch's arrays to the system, only to fault them in again.

    It raises its thresholds for that to the size of the largest block, up to 32 MiB, ever freed.
    """
    np.empty(31 << 20, dtype=np.uint8)


def _windowed(
    calls: Iterable[Callable[[], Outcome]], executor: Executor, window: int
) -> Iterator[Outcome]:
    waiting: deque[Future[Outcome]] = deque()
    try:
        for call in calls:
            waiting.append(executor.submit(call))
            if len(waiting) > window:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()
