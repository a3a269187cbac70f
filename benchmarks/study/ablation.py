"""What the study's cells lose without each constant of `offpolicy.inference.calibration`.

A log is added up once, and concluded under every variant. A row is printed where a variant
changes a cell; its figures read "as it is → without".
"""

import argparse
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from unittest.mock import patch

import numpy as np

import offpolicy as op
from benchmarks.study.cells import CELLS, Cell
from benchmarks.study.measure import generator
from benchmarks.study.scenarios import SCENARIOS
from benchmarks.study.trials import Scenario, Trial
from benchmarks.timing import print_table
from offpolicy.evaluation import passes
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.evaluation.comparisons import compare_all
from offpolicy.inference import calibration

NEVER, ALWAYS = ((0, 1), (0, 0)), ((0, 1), (1, 1))
LONG = "Persistence|Target lingers|[Uu]nequal lengths|Last-step|Example 5.5"
TAILS = "Heavy.tail|Normal rewards"
WEAK = "[Ww]eak overlap"
UNLOGGED = "Unlogged item.*(column|no action)|Rounded, (up|down)|Sound, two actions, a soft"
HEADER = ["Constant", "Set to", "Cell", "Answers", "Value", "Difference", "Wrong decisions"]
HEADER += ["Real gains found", "Lift's width"]


@dataclass(frozen=True)
class Variant:
    """A constant's neutral value, and a regular expression for the cells that it can affect.

    `in_the_sums` marks a constant that is read while the log is added up.
    """

    name: str
    value: object
    cells: str
    in_the_sums: bool = False


VARIANTS = [
    Variant("LEAST_ESS", 1, f"{WEAK} over|Example 5.5|Persistence pays"),
    Variant("MOST_MISSED", 1, f"{WEAK} over|Example 5.5|Mostly deterministic, (table|3)"),
    Variant("Z_LIMIT", inf, UNLOGGED),
    Variant("Z_LIMIT_WITH_SUPPORT", 3.0, f"{WEAK}|Small change|Horizon (20|100)|{LONG}"),
    Variant("Z_LIMIT_WITH_SUPPORT", inf, f"{WEAK}|Hidden|Rounded, up|{LONG}"),
    Variant("HEAVY_LEVERAGE", inf, f"{WEAK}|{LONG}"),
    Variant("ROUNDED_PROPENSITIES", 1e-12, "Sound, propensities|Small change"),
    Variant("STEP_SHARE", 1.0, f"{WEAK} over|Horizon 20|{LONG}"),
    Variant("STEP_SHARE", 0.0, f"{WEAK} over|Horizon 20|{LONG}"),
    Variant("AT_A_HORIZON", inf, f"{LONG}|Still active, `horizon`|Sound, (cuts|finished)|Commute"),
    Variant("GROWTH", NEVER, LONG),
    Variant("LONG_TAIL", ALWAYS, f"{LONG}|Commute|Blackjack"),
    Variant("TAIL_GROWTH", NEVER, TAILS),
    Variant("FAR_END", ALWAYS, f"{TAILS}|{WEAK} over 5"),
    Variant("MOST_PULL", inf, f"Heavy tail,|{WEAK} over unequal|Target lingers", in_the_sums=True),
    Variant("SHORTFALL_REACH", 0, UNLOGGED),
    Variant("SHORTFALL_REACH", 1e9, f"{UNLOGGED}|tiers, column|Densities|Sound, (a log|steps)"),
    Variant("Z_EXCESS", inf, f"{UNLOGGED}|Thompson sampling, (clicks|normal)|Joined rows, no a"),
    Variant("FALSE_ALARMS", 1e-300, r"P\(treated\), (three|smooth)|Joined rows, no s|Ramp-up, gr"),
    Variant("PROPENSITY_SLACK", 0, "Sound, (propensities|a steady)"),
    Variant("TWO_ACTION_SLACK", (0, 0), "Sound, propensities"),
    Variant("MOST_CUT", 1, "Still active"),
    Variant("STRAY_TIMES", 0, "times only|Sound, finished"),
    Variant("LEAST_EXPLAINED", 1, "customer tiers, column", in_the_sums=True),
    Variant("LEAST_ERROR", (0, 0), "Predictions"),
    Variant("Z_MISMATCH", inf, "Predictions"),
    Variant("ROUNDED_PREDICTIONS", 0, "Predictions|honest predictions"),
    Variant("MOST_NOISE", inf, "Predictions|honest predictions"),
    Variant("LARGEST_USER", 0.999, "Arms by user, `user_id`|Sound, a `user", in_the_sums=True),
]


def trials(cell: Cell | Scenario, seed: int, count: int) -> Iterator[Trial]:
    """The same logs as the study's."""
    rng = generator(cell.name, cell.episodes, seed)
    if isinstance(cell, Scenario):
        yield from (cell.draw(rng, cell.episodes) for _ in range(count))
        return
    problem = cell.problem(seed)
    options = {"gamma": problem.gamma, "cluster": "user" if problem.user_size else None}
    new, old = problem.truths
    for frame in problem.frames(cell.episodes, count, rng):
        yield Trial(frame, problem.policy, new, new - old, problem.scan, options)


def appraised(trial: Trial) -> list[Appraisal]:
    """The logger's appraisal and the policies', or none if the log is refused."""
    with patch.object(passes, "conclude") as conclude:
        try:
            trial.evaluate()
        except op.InputError:
            return []
    return conclude.call_args.args[1]


def concluded(trial: Trial, appraisals: Sequence[Appraisal]) -> np.ndarray:
    """By segment: the value's bounds less the truth, the lift's bounds, and the true lift."""
    if not appraisals:
        return np.array([[np.nan] * 4 + [trial.lift]])
    appraisals[0].sums.memo.clear()
    anew = [Appraisal(each.sums, each.case, each.plan, each.unseen_actions) for each in appraisals]
    lower, upper = np.array(anew[-1].bounds(anew[-1].headline)) - trial.value
    lift = compare_all(anew)[-1]
    truth = np.full(len(lower), trial.lift)
    return np.column_stack([lower, upper, lift.lower, lift.upper, truth])


def figures(ends: np.ndarray) -> list[str]:
    """The columns of the table. Coverage and width are among the logs that got an answer."""
    below, above, lower, upper, truth = ends.T
    answered, slack = ~np.isnan(lower), 1e-9
    shares = [
        answered,
        ((below <= slack) & (above >= -slack))[~np.isnan(below)],
        ((lower - slack <= truth) & (truth <= upper + slack))[answered],
        max((lower > 0) & (truth <= slack), (upper < 0) & (truth >= -slack), key=np.sum),
        (lower > 0)[truth > slack],
    ]
    width = f"{np.median((upper - lower)[answered]):.3g}" if answered.any() else "-"
    return [*(f"{each.mean():.1%}" if len(each) else "-" for each in shares), width]


def rows(cell: Cell | Scenario, variants: Sequence[Variant], seed: int, logs: int) -> list[list]:
    as_it_is, without = [], [[] for _ in variants]
    for trial in trials(cell, seed, logs):
        appraisals = appraised(trial)
        as_it_is.append(concluded(trial, appraisals))
        for variant, found in zip(variants, without, strict=True):
            with patch.object(calibration, variant.name, variant.value):
                own = appraised(trial) if variant.in_the_sums else appraisals
                found.append(concluded(trial, own))
    before, *others = (figures(np.concatenate(each)) for each in (as_it_is, *without))
    return [
        [variant.name, str(variant.value), f"{cell.name} ({cell.episodes:,})"]
        + [old if old == new else f"{old} → {new}" for old, new in zip(before, after, strict=True)]
        for variant, after in zip(variants, others, strict=True)
        if after != before
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", type=int, default=200, help="logs for each cell")
    parser.add_argument("--only", default="", help="a regular expression for the cells")
    parser.add_argument("--constants", default="", help="a regular expression for the constants")
    chosen = parser.parse_args()
    wanted = [variant for variant in VARIANTS if re.search(chosen.constants, variant.name)]

    def table() -> Iterator[list]:
        for cell in (*CELLS, *SCENARIOS):
            variants = [variant for variant in wanted if re.search(variant.cells, cell.name)]
            if variants and re.search(chosen.only, f"{cell.name} ({cell.episodes:,})"):
                yield from rows(cell, variants, chosen.seed, chosen.logs)

    print_table(HEADER, table())


if __name__ == "__main__":
    main()
