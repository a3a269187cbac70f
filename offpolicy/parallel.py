"""Mapping work over an executor, in order and with a bounded number of results waiting."""

import ctypes
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from offpolicy.cluster import Call, is_dask, require_worker
from offpolicy.errors import OptionError
from offpolicy.forking import require_running_polars

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# A caller's executor does not tell its size, so keep enough calls in flight for a large one.
_CALLS_IN_FLIGHT = 64
# A call to a cluster costs milliseconds, so a long list goes out several items at a time.
_MOST_ITEMS_PER_CALL = 4
_LEAST_CALLS = 32
_REQUESTS_AT_ONCE = 24
_SECONDS_FOR_A_FIRST_WORKER = 120
_LARGEST_BLOCK = 31 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def ordered_map(
    work: Callable[[Item], Outcome],
    items: Iterable[Item],
    executor: Executor | None = None,
    count: int | None = None,
    *,
    waits: bool = False,
) -> Iterator[Outcome]:
    """`map(work, items)` on the executor, or else on as many threads as Polars has.

    `count` is the number of items, if they are made only as they are needed. `waits` says that
    the work is mostly waiting for a server, so that more threads than cores are worth having.

    Polars hangs in a forked process, so threads stand in for a pool that forks. Spawned processes
    could not: they would run the caller's script again, which need not be written for that.
    """
    require_running_polars()
    threads, count = pl.thread_pool_size(), len(items) if isinstance(items, Sized) else count
    assert count is not None
    threads = max(threads, _REQUESTS_AT_ONCE) if waits else threads
    _keep_freed_memory()
    if executor is not None and not _forks(executor):
        calls = _submitted(work, in_groups(items, count), executor)
        yield from chain.from_iterable(_windowed(calls, _CALLS_IN_FLIGHT))
    elif count <= 1 or threads == 1:
        yield from map(work, items)
    else:
        with _borrowed_threads(threads) as submit:
            yield from _windowed((submit(work, item) for item in items), threads + 1)


def in_groups(items: Iterable[Item], count: int) -> Iterator[list[Item]]:
    """The items, as many at a time as are worth one call to a cluster."""
    size, rest = min(max(1, count // _LEAST_CALLS), _MOST_ITEMS_PER_CALL), iter(items)
    return iter(lambda: list(islice(rest, size)), [])


@contextmanager
def connected(scheduler: str | None) -> Iterator[Executor | None]:
    """The executor of the Dask cluster whose scheduler has this address, if one is given."""
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
        from distributed.comm import get_address_host_port
    except ImportError:
        raise OptionError("A scheduler needs Dask: pip install 'dask[distributed]'.") from None
    fix = "Give a running scheduler's address, such as tcp://127.0.0.1:8786."
    try:
        # A client that fails on its address takes a minute to close.
        get_address_host_port(scheduler)
        client = Client(scheduler, set_as_default=False)
    except ValueError as error:
        raise OptionError(f"The scheduler's address cannot be used ({error}). {fix}") from None
    except OSError as error:
        raise ConnectionError(f"The scheduler does not answer ({error}). {fix}") from None
    with client:
        require_worker(client, _SECONDS_FOR_A_FIRST_WORKER)
        yield client.get_executor(pure=False)


@contextmanager
def _borrowed_threads(threads: int) -> Iterator[Callable[..., Future[Any]]]:
    """The `submit` of a pool that nobody else is using. All its calls end with the block.

    Pools are used again, because a thread that ends takes with it the memory that Polars has freed,
    and faulting that in anew costs a tenth of an evaluation.
    """
    idle, running = _idle_pools(os.getpid(), threads), set[Future[Any]]()
    try:
        pool = idle.pop()
    except IndexError:
        pool = ThreadPoolExecutor(threads, "offpolicy")

    def submit(*call: Any) -> Future[Any]:
        running.add(future := pool.submit(*call))
        future.add_done_callback(running.discard)
        return future

    try:
        yield submit
    finally:
        wait([future for future in running.copy() if not future.cancel()])
        idle.append(pool)


@cache
def _idle_pools(process: int, threads: int) -> list[ThreadPoolExecutor]:
    return []


class _Group(Generic[Item]):
    """Items in a form that Dask does not search for tasks of its own."""

    def __init__(self, items: list[Item]) -> None:
        self.items = items


def _forks(executor: Executor) -> bool:
    """Whether it is a process pool whose workers are forked, as by default on Linux."""
    context = getattr(executor, "_mp_context", None)
    return context is not None and context.get_start_method() == "fork"


def _submitted(
    work: Callable[[Item], Outcome], groups: Iterable[list[Item]], executor: Executor
) -> Iterator[Future[list[Outcome]] | Call]:
    if not is_dask(executor):
        return (executor.submit(_on_worker, work, _Group(group)) for group in groups)
    # The work may hold megabytes of tables, so it travels once, as the result of a call.
    sent = Call(executor, lambda: work)
    return (Call(executor, _on_worker, sent.future, _Group(group)) for group in groups)


def _on_worker(work: Callable[[Item], Outcome], group: _Group[Item]) -> list[Outcome]:
    _keep_freed_memory()
    return [work(item) for item in group.items]


@cache
def _keep_freed_memory() -> None:
    """Stops glibc from returning each batch's arrays to the system, only to fault them in again.

    It raises its thresholds for that to the size of the largest block, up to 32 MiB, ever freed.
    Dask turns that off in its workers, which halves their speed, so there they are set by hand.
    """
    np.empty(_LARGEST_BLOCK, dtype=np.uint8)
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and sys.platform == "linux":
        mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, 4 * _LARGEST_BLOCK)


def _windowed(calls: Iterator[Future[Outcome] | Call], window: int) -> Iterator[Outcome]:
    """The calls' results. A call is submitted only when it is drawn from `calls`."""
    waiting: deque[Future[Outcome] | Call] = deque()
    try:
        for call in calls:
            waiting.append(call)
            if len(waiting) > window:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()
