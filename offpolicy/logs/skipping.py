"""Leaving out the files that a job's window cannot need."""

from dataclasses import replace
from itertools import compress

import polars as pl

from offpolicy.logs.log import Logs
from offpolicy.logs.sources.bounds import HAS_NULLS, HIGH, IS_CONSTANT, LOW, Bounds
from offpolicy.logs.window import Window


def near_window(logs: Logs, window: Window) -> Logs:
    """The log without the files that hold no row of any episode that reaches into the window.

    The newest file stays, since it tells which episodes may still be running.
    """
    bounds, name = Bounds(logs.source, logs.parts), window.column.source
    if not isinstance(name, str) or (times := bounds.of(name)) is None:
        return logs
    stored = times.schema["low"]
    # Text with offsets does not sort by time.
    is_known = IS_CONSTANT if stored == pl.String else ~HAS_NULLS
    low, high = (
        pl.when(is_known).then(window.microseconds(end, stored, logs.label)) for end in (LOW, HIGH)
    )
    found = times.select(
        reaches=((high >= window.since) & (low < window.before)).fill_null(True),
        is_newest=pl.int_range(pl.len()).eq_missing(high.arg_max()),
    )
    needed = bounds.may_share_episodes(logs.episode_key(), found["reaches"].to_numpy())
    return replace(logs, parts=list(compress(logs.parts, needed | found["is_newest"].to_numpy())))
