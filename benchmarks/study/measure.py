"""Evaluating many logs of one cell, and what the answers add up to."""

import zlib
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import bdtr, ndtri

import offpolicy as op
from benchmarks.study.cells import Cell
from benchmarks.study.problems import Continuous, Problem

REQUIRED_COVERAGE = 0.93
_SIMULATION_ERROR = 0.005
_Z = float(ndtri(0.975))


@dataclass(frozen=True)
class Coverage:
    """Of one kind of interval: how many logs got one, how many cover, and their widths."""

    logs: int
    answered: int
    covered: int
    widening: np.ndarray

    @classmethod
    def of(cls, rows: list[dict], truth: float) -> "Coverage":
        given = [row for row in rows if row["lower"] is not None]
        covered = sum(row["lower"] - 1e-9 <= truth <= row["upper"] + 1e-9 for row in given)
        widths = [
            (r["upper"] - r["lower"]) / (2 * _Z * r["std_error"]) for r in given if r["std_error"]
        ]
        return cls(len(rows), len(given), covered, np.array(widths))

    @property
    def holds(self) -> bool:
        """False only if so few cover that chance cannot explain it."""
        return (
            not self.answered
            or bdtr(self.covered, self.answered, REQUIRED_COVERAGE) > _SIMULATION_ERROR
        )

    @property
    def is_tight(self) -> bool:
        widths_hold = np.median(self.widening) <= 1.1 and self.widening.max() <= 1.3
        return self.answered >= 0.95 * self.logs and bool(widths_hold)

    def __str__(self) -> str:
        return (
            f"{self.covered / self.answered:.1%}{'' if self.holds else ' ✗'}"
            if self.answered
            else "-"
        )


@dataclass(frozen=True)
class Outcome:
    """A cell's figures. `routes` are the value's coverage without a table, and by `wis` alone.

    `error_ratio` is the headline's RMSE over that of `wis`. `ideal_ratio` is the same for `wdr`
    with the true Q of the model's own states, hidden parts included: the most that a fit can give.
    """

    cell: Cell
    is_easy: bool
    is_aliased: bool
    value: Coverage
    difference: Coverage
    routes: list[Coverage]
    error_ratio: float | None
    ideal_ratio: float | None


def measure(cell: Cell, seed: int, count: int) -> Outcome:
    problem = cell.problem(seed)
    rng = np.random.default_rng([seed, cell.episodes, zlib.crc32(cell.name.encode())])
    options = {"gamma": problem.gamma, "cluster": "user" if problem.user_size else None}
    table, is_bandit = problem.policy, problem.horizon == 1
    values, differences, wis, by_column, by_wis, ideal = [], [], [], [], [], []
    moments = np.zeros(3)
    for logs in problem.logs(cell.episodes, count, rng):
        result = op.evaluate(logs, table, **options)
        values.append(_headline(result))
        differences.append(result.comparisons.row(0, named=True))
        wis.append(result.estimates.filter(estimator="wis").row(0, named=True))
        by_column.append(_headline(op.evaluate(logs, pl.col("target"), **options)))
        if not is_bandit:
            by_wis.append(_headline(op.evaluate(logs, table, estimators="wis", **options)))
            ideal.append(
                _headline(
                    op.evaluate(logs, table, estimators="wdr", q_hat="q", v_hat="v", **options)
                )
            )
        if not cell.hard:
            moments += _moments(logs, problem)
    new, old = problem.truths
    has_ratio = not is_bandit and cell.name != "Example 5.5"
    return Outcome(
        cell,
        is_easy=not cell.hard and moments[0] * moments[1] / moments[2] >= 1000 * count,
        is_aliased=problem.hidden > 1,
        value=Coverage.of(values, new),
        difference=Coverage.of(differences, new - old),
        routes=[Coverage.of(rows, new) for rows in (by_column, by_wis)],
        error_ratio=_error_ratio(values, wis, new) if has_ratio else None,
        ideal_ratio=_error_ratio(ideal, wis, new) if has_ratio else None,
    )


def _headline(result: op.Evaluation) -> dict:
    return result.headlines.row(1, named=True)


def _moments(logs: op.Logs, problem: Problem | Continuous) -> np.ndarray:
    """Σw, Σw² and Σw³ of the final weights, by user if there are users."""
    steps = op.annotate(logs, pl.col("target"))
    steps = steps if problem.horizon == 1 else steps.filter(step=0)
    units = steps.group_by("user").agg(pl.sum("weight_to_go")) if problem.user_size else steps
    weights = units.collect()["weight_to_go"].to_numpy()
    return np.array([(weights**power).sum() for power in (1, 2, 3)])


def _error_ratio(ours: list[dict], theirs: list[dict], truth: float) -> float:
    """The ratio of root mean squared errors, over all logs, whatever their verdicts."""
    pairs = [(a["value"], b["value"]) for a, b in zip(ours, theirs, strict=True)]
    errors = np.nanmean((np.array(pairs, dtype=float) - truth) ** 2, axis=0)
    return float(np.sqrt(errors[0] / errors[1]))
