"""Quick passes that count a log's keys and need no episodes."""

from concurrent.futures import Executor
from dataclasses import replace

import polars as pl

from offpolicy.cache.memo import Reuse
from offpolicy.errors import LogError
from offpolicy.logs.batch import Batch
from offpolicy.logs.batches import Batches
from offpolicy.logs.columns import Column
from offpolicy.logs.log import Logs
from offpolicy.policy import PROBABILITY, Policy

MOST_ESTIMATED_PAIRS = 20_000_000


def logged_keys(
    logs: Logs, role: str, most: int, executor: Executor | None = None
) -> pl.DataFrame | None:
    """The distinct states or actions, or None if there are more than `most`."""
    counts = _count(logs, logs.columns(role), most, executor)
    return None if counts is None else counts.drop(PROBABILITY)


def estimated_logger(logs: Logs, executor: Executor | None) -> Policy:
    """μ̂(a|s) = the share of the visits to s in which the logger took a."""
    columns = logs.columns("state", "action") + logs.present("sample_weight")
    counts = _count(logs, columns, MOST_ESTIMATED_PAIRS, executor)
    if counts is None:
        raise LogError(
            f"{logs.label} has more than {MOST_ESTIMATED_PAIRS:,} state–action pairs, too many to "
            "estimate the logger from counts. Bin the state, or log propensities."
        )
    state, (action,) = logs.labels("state"), logs.labels("action")
    visits = pl.col(PROBABILITY)
    policy = Policy(counts.with_columns(visits / visits.sum().over(state)), state, action)
    policy.label = "The estimated logger"
    return policy


def _count(
    logs: Logs, columns: list[Column], most: int, executor: Executor | None
) -> pl.DataFrame | None:
    # Filters pick whole episodes; without them, rows can be counted wherever they lie.
    rows = logs if logs.filters or logs.window else replace(logs, bandit=True)
    parts: list[pl.DataFrame] = []
    with Batches(rows, columns, executor) as batches:
        for counts in batches.map(_count_batch, "Counting states", Reuse("counts")):
            parts.append(counts)
            if sum(part.height for part in parts) >= 2 * parts[0].height or len(parts) == 1:
                parts = [_summed(pl.concat(parts))]
                if parts[0].height > most:
                    return None
    total = _summed(pl.concat(parts))
    return total.sort(total.columns[:-1]) if total.height <= most else None


def _count_batch(batch: Batch) -> pl.DataFrame:
    keys = [*batch.keys("state"), *batch.keys("action")]
    weight = batch.frame["sample_weight"] if batch.has("sample_weight") else pl.lit(1.0)
    return _summed(pl.DataFrame(keys).with_columns(weight.alias(PROBABILITY)))


def _summed(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.group_by(counts.columns[:-1], maintain_order=True).sum()
