"""Telling that a process was forked from one in which Polars had run, where Polars would hang."""

import os
import sys
from functools import cache
from threading import Thread

from offpolicy.errors import InputError

_IMPORTED_IN = os.getpid()
_SECONDS_FOR_A_TINY_QUERY = 3


def require_running_polars() -> None:
    """Refuse to work in a child that has inherited Polars' thread pool without its threads.

    A child that was forked before Polars started any threads is sound. Only a query can tell.
    """
    if _may_be_forked() and not _answers(os.getpid()):
        raise InputError(
            "This process was forked from one that had used Polars, whose threads do not survive "
            "a fork. Start it with multiprocessing.get_context('spawn'), or use threads."
        )


def _may_be_forked() -> bool:
    # This module may have been imported only after the fork.
    processes = sys.modules.get("multiprocessing")
    return os.getpid() != _IMPORTED_IN or bool(processes and processes.parent_process())


def _answers(process: int) -> bool:
    query = _tiny_query(process)
    query.join(_SECONDS_FOR_A_TINY_QUERY)
    return not query.is_alive()


@cache
def _tiny_query(_process: int) -> Thread:
    import polars as pl

    query = Thread(target=lambda: pl.LazyFrame({"x": [1, 0]}).sort("x").collect(), daemon=True)
    query.start()
    return query
