"""Evaluating many logs of one cell."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.study.cells import Cell
from benchmarks.study.problems import Continuous, Problem
from benchmarks.study.scores import Answer, Coverage, ask, lift_coverage, value_coverage
from benchmarks.study.trials import Scenario, Trial

_BRIEFLY_WEIGHED = 25


@dataclass(frozen=True)
class Routes:
    """The value's coverage without a table and by `wis` alone, and the headline's error.

    `error_ratio` is the headline's RMSE over that of `wis`. `ideal_ratio` is the same for `wdr`
    with the true Q of the model's own states, hidden parts included: the most that a fit can give.
    """

    by_column: Coverage
    by_wis: Coverage
    is_aliased: bool
    error_ratio: float | None
    ideal_ratio: float | None


@dataclass(frozen=True)
class Outcome:
    """A cell's answers, in the order of its logs."""

    answers: list[Answer]
    is_easy: bool = False
    routes: Routes | None = None

    @property
    def value(self) -> Coverage:
        return value_coverage(self.answers)

    @property
    def difference(self) -> Coverage:
        return lift_coverage(self.answers)


def generator(name: str, episodes: int, seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, episodes, zlib.crc32(name.encode())])


def measure_scenario(cell: Scenario, seed: int, count: int) -> Outcome:
    rng = generator(cell.name, cell.episodes, seed)
    return Outcome([a for _ in range(count) for a in ask(cell.draw(rng, cell.episodes))[0]])


def measure(cell: Cell, seed: int, count: int, brief: bool = False) -> Outcome:
    """If `brief`, only the default call is made, and the first logs say whether it is easy."""
    problem, rng = cell.problem(seed), generator(cell.name, cell.episodes, seed)
    options = {"gamma": problem.gamma, "cluster": "user" if problem.user_size else None}
    (new, old), is_bandit = problem.truths, problem.horizon == 1
    answers, wis, by_column, by_wis, ideal, moments = [], [], [], [], [], []
    for frame in problem.frames(cell.episodes, count, rng):
        trial = Trial(frame, problem.policy, new, new - old, problem.scan, options)
        found, result = ask(trial)
        answers += found
        if not cell.hard and not (brief and len(moments) == _BRIEFLY_WEIGHED):
            moments.append(_moments(trial.logs(), problem))
        if brief:
            continue
        by_column += ask(replace(trial, policy=pl.col("target")))[0]
        if not is_bandit:
            wis.append(result and result.estimates.filter(estimator="wis")["value"][0])
            by_wis += ask(trial, estimators="wis")[0]
            ideal += ask(trial, estimators="wdr", q_hat="q", v_hat="v")[0]
    is_easy = not cell.hard and _is_easy(*np.mean(moments, axis=0))
    if brief:
        return Outcome(answers, is_easy)
    has_ratio = not is_bandit and cell.name != "Example 5.5"
    ratios = (_error_ratio(ours, wis, new) if has_ratio else None for ours in (answers, ideal))
    routes = Routes(value_coverage(by_column), value_coverage(by_wis), problem.hidden > 1, *ratios)
    return Outcome(answers, is_easy, routes)


def _is_easy(first: float, second: float, third: float) -> bool:
    return bool(first * second / third >= 1000)


def _moments(logs: op.Logs, problem: Problem | Continuous) -> np.ndarray:
    """Σw, Σw² and Σw³ of the final weights, by user if there are users."""
    steps = op.annotate(logs, pl.col("target"))
    steps = steps if problem.horizon == 1 else steps.filter(step=0)
    units = steps.group_by("user").agg(pl.sum("weight_to_go")) if problem.user_size else steps
    weights = units.collect()["weight_to_go"].to_numpy()
    return np.array([(weights**power).sum() for power in (1, 2, 3)])


def _error_ratio(ours: list[Answer], theirs: list[float | None], truth: float) -> float:
    """The ratio of root mean squared errors, over all logs, whatever their verdicts."""
    pairs = [(answer.value["value"], value) for answer, value in zip(ours, theirs, strict=True)]
    errors = np.nanmean((np.array(pairs, dtype=float) - truth) ** 2, axis=0)
    return float(np.sqrt(errors[0] / errors[1]))
