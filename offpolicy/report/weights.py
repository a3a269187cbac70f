"""The distribution of importance weights, binned as the log streams by."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from functools import partial

import numpy as np
import polars as pl

from offpolicy.logs import Batch, Batches, Logs
from offpolicy.policy.probabilities import Probabilities
from offpolicy.policy.weighting import TargetSource, Weighting

BINS_PER_DECADE = 40
BIN_WIDTH = math.log(10) / BINS_PER_DECADE


def binned(rows: pl.LazyFrame, count: pl.Expr) -> pl.DataFrame:
    """For each `bin` of `log_weight`, the `count` of its rows and their `mass`.

    The mass is in units of the bin's own weight, exp(bin × BIN_WIDTH), so that it never
    overflows. Weights of 0 have the bin −∞.
    """
    logarithm = pl.col("log_weight")
    nearest = (logarithm / BIN_WIDTH).round() + 0.0
    mass = count * (logarithm - nearest * BIN_WIDTH).exp().fill_nan(0.0)
    return _summed(rows.select(bin=nearest, count=count, mass=mass))


def episode_weights(
    logs: Logs,
    policies: Mapping[str, TargetSource],
    executor: Executor | None = None,
    horizon: int | None = None,
) -> dict[str, pl.DataFrame]:
    """Each policy's binned weights of episodes, up to any horizon, from one pass over the log."""
    weighting = Weighting.of(logs, policies, executor)
    totals: dict[str, pl.DataFrame] = {}
    with Batches(logs, weighting.columns + logs.present("sample_weight"), executor) as batches:
        work = partial(_batch_bins, weighting=weighting, horizon=horizon)
        for bins in batches.map(work, "Binning weights"):
            totals = {
                name: _summed(pl.concat([own, totals.get(name, own.clear())]).lazy())
                for name, own in bins.items()
            }
    return totals


def _batch_bins(batch: Batch, weighting: Weighting, horizon: int | None) -> dict[str, pl.DataFrame]:
    batch = batch if horizon is None else batch.head(horizon)
    probabilities = Probabilities(batch, weighting)
    count = np.ones(len(batch.starts))
    if batch.has("sample_weight"):
        count = batch.numbers("sample_weight")[batch.starts]
    bins = {}
    for name in weighting.targets:
        log_weight = np.add.reduceat(probabilities.log_ratio(name), batch.starts)
        episodes = pl.LazyFrame({"log_weight": log_weight, "count": count})
        bins[name] = binned(episodes, pl.col("count"))
    return bins


def _summed(rows: pl.LazyFrame) -> pl.DataFrame:
    return rows.group_by("bin").sum().sort("bin").collect()
