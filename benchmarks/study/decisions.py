"""How often a winner is declared among candidates that are no better, and two clinical cases.

python -m benchmarks.study.decisions [RUNS]
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.optimize import brentq

import offpolicy as op
from benchmarks.study.cells import PUBLIC_DATA
from benchmarks.study.problems import Problem, bandit, blend, icu_sepsis, mixture, process, table
from benchmarks.timing import print_table

CANDIDATES = 20


def equal_candidates(problem: Problem, rng: np.random.Generator) -> dict[str, pl.DataFrame]:
    """Policies that differ from the logger but are worth the same: the hardest ones to reject.

    Each blends a better policy with a worse one.
    """

    def gain(policy: pl.DataFrame) -> float:
        solved = op.solve(problem.model, policy=policy, horizon=problem.horizon)
        return solved.start_value - problem.truths[1]

    logger = (
        problem.logger["probability"].to_numpy().reshape(problem.logger["state"].n_unique(), -1)
    )
    pool = [table(mixture(rng, logger, 0.4)) for _ in range(6 * CANDIDATES)]
    gains = [(policy, gain(policy)) for policy in pool]
    better, worse = ([p for p, g in gains if sign * g > 0][:CANDIDATES] for sign in (1, -1))

    def balanced(good: pl.DataFrame, bad: pl.DataFrame) -> pl.DataFrame:
        return blend(
            bad, good, brentq(lambda share: gain(blend(bad, good, share)), 0, 1, xtol=1e-7)
        )

    pairs = zip(better, worse, strict=True)
    return {f"candidate {number}": balanced(*pair) for number, pair in enumerate(pairs)}


def false_winners(problem: Problem, episodes: int, runs: int, rng: np.random.Generator) -> int:
    """The number of runs in which any comparison is decided."""
    candidates = equal_candidates(problem, rng)
    results = (op.evaluate(logs, candidates) for logs in problem.logs(episodes, runs, rng))
    return sum((result.comparisons["decision"] != "undecided").any() for result in results)


def sepsis_rows(public_data: Path) -> Iterator[list[object]]:
    cases = {
        "The unconstrained optimum": icu_sepsis(public_data, 1.0, supported=False),
        "A tenth of the way to the best usual action": icu_sepsis(public_data, 0.1),
    }
    for name, problem in cases.items():
        (logs,) = problem.logs(200_000, 1, np.random.default_rng(0))
        found = op.evaluate(logs, problem.target).headlines.row(1, named=True)
        bounds = (
            "none" if found["lower"] is None else f"{found['lower']:.4f} to {found['upper']:.4f}"
        )
        yield [name, f"{problem.truths[0]:.4f}", bounds, found["verdict"]]


def main(runs: int = 500) -> None:
    rng = np.random.default_rng(0)
    problems = {
        "Clicks": bandit(rng, "clicks"),
        "Rare clicks": bandit(rng, "rare"),
        "Horizon 5": process(rng, share=0, horizon=5),
    }
    rows = ((name, runs, false_winners(p, 3_000, runs, rng)) for name, p in problems.items())
    print_table([f"{CANDIDATES} equal candidates, 3,000 episodes", "Runs", "With a winner"], rows)
    if PUBLIC_DATA:
        header = ["ICU-Sepsis, 200,000 episodes", "Truth", "Interval", "Verdict"]
        print_table(header, sepsis_rows(Path(PUBLIC_DATA)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
