"""Monte Carlo prediction over the whole log (Sutton & Barto, sections 5.1, 5.2 and 5.5).

    weighted: V(s) = Σ W G / Σ W        ordinary: V(s) = Σ W G / visits

The visits of one episode to a state share their rewards, so they are pooled into one observation
before any standard error or effective sample size is taken.

For another policy's action values, a visit counts by 1 / μ of its own action, in both sums. That
cancels unless the logger knew more than the state, and then undoes its choice of rows.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints, divide, max_by, sum_by
from offpolicy.errors import LogError
from offpolicy.logs import Batch, Batches, Logs
from offpolicy.tabular.experience.numbering import Numbering, grown
from offpolicy.tabular.experience.reading import Tally, step_columns
from offpolicy.tabular.experience.steps import keys_of
from offpolicy.tabular.learning.means import Means, adder
from offpolicy.tabular.learning.prediction.bounds import bounds
from offpolicy.tabular.learning.prediction.question import Question


class _Pooled(NamedTuple):
    """One observation for each episode and key, sorted by key.

    Attributes:
        log_weight: The logarithm of Σ W, times the sample weight; None if it is just `visits`.
        log_visits: The logarithm of `mass`. Only ordinary sampling has it.
        mass: What the visits count for, which is what Σ W comes to on average.
        unfinished: The keys of the returns that were cut off.
        lowest, highest: The range of the returns.
    """

    code: Ints
    visits: Ints | int
    mean_return: Floats
    log_weight: Floats | None
    log_visits: Floats | None
    mass: Floats | Ints | int
    unfinished: Ints
    lowest: float
    highest: float


def monte_carlo(logs: Logs, question: Question) -> tuple[pl.DataFrame, Tally]:
    """The table of values, and what it rests on."""
    columns = step_columns(logs, actions=question.actions, successors=False)
    columns += question.weighting.columns + logs.present("sample_weight")
    weighted = question.off_policy or question.every_visit or logs.has("sample_weight")
    numbering, tally = Numbering(), Tally()
    means, ordinary = Means(weighted), Means(True)
    visits, (mass, dropped), low, high = np.zeros(0, np.int64), np.zeros((2, 0)), np.inf, -np.inf
    work = partial(_pool, question=question, numbering=numbering)
    # A weight beyond the range of floats becomes infinite, and is refused below.
    with Batches(logs, columns) as batches, np.errstate(over="ignore", invalid="ignore"):
        for pooled, part in batches.map(work, "Averaging returns"):
            size, tally = len(numbering), tally + part
            visits, mass, dropped = grown(visits, size), grown(mass, size), grown(dropped, size)
            np.add.at(dropped, pooled.unfinished, 1.0)
            low, high = min(low, pooled.lowest), max(high, pooled.highest)
            if question.off_policy:
                adder(pooled.code)(mass, pooled.mass * 1.0)
            if weighted:
                adder(pooled.code)(visits, pooled.visits)
            means.add(size, pooled.code, pooled.mean_return, pooled.log_weight, pooled.visits)
            if pooled.log_weight is not None and pooled.log_visits is not None:
                scaled = pooled.mean_return * np.exp(pooled.log_weight - pooled.log_visits)
                ordinary.add(size, pooled.code, scaled, pooled.log_visits)
        if not weighted:
            visits = means.count(np.arange(size)).astype(np.int64)
        labels, codes = numbering.in_order(np.flatnonzero(dropped[:size] + visits[:size]))
        estimate = ordinary if question.ordinary else means
        value, error, known = (
            estimate.mean(codes),
            estimate.std_error(codes),
            means.count(codes) > 0,
        )
    if not np.isfinite(value[known]).all() or np.isinf(error).any():
        raise LogError(
            f"{logs.label}: the weights of the returns are beyond floating point. Use weighted "
            "importance sampling, or a policy closer to the logger."
        )
    figures = {"value": np.where(known, value, np.nan), "visits": visits[codes]}
    figures["std_error"] = np.where(known, error, np.nan)
    shown = 1 - dropped[codes] / (visits[codes] + dropped[codes])
    if question.off_policy:
        with np.errstate(divide="ignore", invalid="ignore"):
            shown *= np.exp(np.fmin(means.log_weight(codes) - np.log(mass[codes]), 0.0))
    lower, upper = bounds(means, codes, (low, high), 1 - shown)
    figures["lower"], figures["upper"] = np.minimum(lower, value), np.maximum(upper, value)
    if question.off_policy or logs.has("sample_weight"):
        figures["ess"] = means.ess(codes)
    return labels.hstack(pl.DataFrame(figures, nan_to_null=True)), tally


def _pool(batch: Batch, question: Question, numbering: Numbering) -> tuple[_Pooled, Tally]:
    returns = question.returns(batch)
    log_weights = question.log_weights(batch) if question.off_policy else None
    log_counts = None
    if log_weights is not None and question.actions:
        log_counts = -question.log_propensities(batch)
        log_weights = log_weights + log_counts
    code, rows, is_first = batch.visits(numbering.codes(keys_of(batch, question.actions)))
    unfinished = code[:0]
    if batch.truncated.any():
        is_open = np.isnan(returns).take(rows)
        unfinished = code[is_open]
        code, rows, is_first = code[~is_open], rows[~is_open], is_first[~is_open]
    firsts = np.flatnonzero(is_first)
    visits: Ints | int = 1
    if question.every_visit and len(firsts) < len(rows):
        visits = np.diff(firsts, append=len(rows))
        weights = None if log_weights is None else log_weights.take(rows)
        mean, log_weight = _pooled_returns(returns.take(rows), weights, is_first, visits)
    else:
        leading = rows.take(firsts)
        mean = returns.take(leading)
        log_weight = None if log_weights is None else log_weights.take(leading)
    mass: Floats | Ints | int = visits
    if log_counts is not None:
        counts = np.exp(log_counts.take(rows))
        mass = np.add.reduceat(counts, firsts) if question.every_visit else counts.take(firsts)
    log_visits = np.log(mass) + np.zeros(len(mean)) if question.ordinary else None
    if batch.has("sample_weight"):
        sample_weight = batch.numbers("sample_weight").take(rows.take(firsts))
        mass, kept = sample_weight * mass, np.log(sample_weight)
        log_weight = kept + (np.log(visits) if log_weight is None else log_weight)
        log_visits = None if log_visits is None else log_visits + kept
    span = np.fmin.reduce(returns, initial=np.inf), np.fmax.reduce(returns, initial=-np.inf)
    pooled = _Pooled(
        code.take(firsts), visits, mean, log_weight, log_visits, mass, unfinished, *span
    )
    return pooled, Tally.of(batch, len(unfinished))


def _pooled_returns(
    returns: Floats, log_weights: Floats | None, is_first: Flags, visits: Ints
) -> tuple[Floats, Floats | None]:
    """Σ W G / Σ W and log Σ W over each run of visits."""
    run = is_first.cumsum() - 1
    if log_weights is None:
        return np.bincount(run, returns) / visits, None
    largest = max_by(run, log_weights, len(visits), np.finfo(np.float64).min)
    weights = np.exp(log_weights - largest.take(run))
    total = sum_by(run, weights, len(visits))
    with np.errstate(divide="ignore"):
        return divide(sum_by(run, weights * returns, len(visits)), total), largest + np.log(total)
