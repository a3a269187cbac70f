"""Compiling kernels with Numba, and running them on all cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar, cast

import numba
import polars as pl

Function = TypeVar("Function", bound=Callable[..., Any])
Part = TypeVar("Part")

# Below this many outcomes, waking a thread takes longer than the work that it would take over.
_WORK_PER_THREAD = 100_000


def compiled(function: Function, **extra: object) -> Function:
    """The function as machine code that releases the GIL, cached on disk where that is possible."""
    options = {"nogil": True, "error_model": "numpy", **extra}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        # Neither the install nor the user's cache folder can be written.
        return cast(Function, numba.njit(**options)(function))


def vectorised(function: Function) -> Function:
    """`compiled`, and free to add up in any order, so that sums use the vector units."""
    return compiled(function, fastmath={"reassoc"})


def in_blocks(kernel: Callable[..., Part], size: int, work: int, *arguments: object) -> list[Part]:
    """`kernel(begin, end, *arguments)` on blocks of range(size), one for each core that pays.

    Plain threads stand in for Numba's own, which abort under concurrent callers or after a fork.
    """
    blocks = max(1, min(pl.thread_pool_size(), work // _WORK_PER_THREAD))
    edges = [size * block // blocks for block in range(blocks + 1)]
    others = [
        _pool(os.getpid()).submit(kernel, edges[block], edges[block + 1], *arguments)
        for block in range(1, blocks)
    ]
    return [kernel(0, edges[1], *arguments), *(other.result() for other in others)]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(pl.thread_pool_size(), f"offpolicy-{process}")
