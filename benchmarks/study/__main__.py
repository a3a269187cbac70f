"""python -m benchmarks.study [--seed S] [--logs N] [--only TEXT]

The seed draws both the problems and their logs. Set OFFPOLICY_PUBLIC_DATA to add ICU-Sepsis.
"""

import argparse
from collections.abc import Iterable, Iterator

import numpy as np

from benchmarks.study.cells import CELLS, PERSISTENCE, WEAK_OVERLAP
from benchmarks.study.measure import Coverage, Outcome, measure
from benchmarks.timing import print_table

HEADER = [
    "Problem",
    "Episodes",
    "Answers",
    "Value",
    "Difference",
    "Width",
    "RMSE / `wis`",
    "As a column",
    "`wis` alone",
]


def table_row(outcome: Outcome) -> list[object]:
    value = outcome.value
    return [
        outcome.cell.name + (" (easy)" if outcome.is_easy else ""),
        f"{outcome.cell.episodes:,}",
        f"{value.answered / value.logs:.0%}",
        value,
        outcome.difference,
        f"{np.median(value.widening):.2f}" if len(value.widening) else "-",
        "-" if outcome.error_ratio is None else f"{outcome.error_ratio:.2f}",
        *outcome.routes,
    ]


def conclusions(outcomes: list[Outcome]) -> Iterator[str]:
    kinds = {"values": [o.value for o in outcomes], "differences": [o.difference for o in outcomes]}
    for kind, coverages in kinds.items():
        yield f"Cells in which {kind} cover too seldom: {sum(not c.holds for c in coverages)}."
        easy: list[Coverage] = [c for c, o in zip(coverages, outcomes, strict=True) if o.is_easy]
        if easy:
            yield (
                f"In {len(easy)} easy cells, {kind} are answered in at least "
                f"{min(c.answered / c.logs for c in easy):.0%} of logs, with a median width of at "
                f"most {max(np.median(c.widening) for c in easy):.2f} times the normal one, and "
                f"{max(c.widening.max() for c in easy):.2f} at worst."
            )
    stepwise = [outcome for outcome in outcomes if outcome.error_ratio is not None]
    main = [cell for cell in CELLS if cell not in (*WEAK_OVERLAP, *PERSISTENCE)]
    for kind, cells in (("main", main), ("weak-overlap", WEAK_OVERLAP)):
        if group := [outcome for outcome in stepwise if outcome.cell in cells]:
            ratio, ideal = np.exp(np.log([(o.error_ratio, o.ideal_ratio) for o in group]).mean(0))
            yield (
                f"Over {len(group)} {kind} multi-step cells, {sum(o.is_aliased for o in group)} of "
                f"them aliased, the headline's RMSE is {ratio:.2f} of that of `wis` (geometric "
                f"mean). With the true Q it would be {ideal:.2f}."
            )


def report(measured: Iterable[Outcome]) -> None:
    outcomes: list[Outcome] = []
    print_table(HEADER, (outcomes.append(outcome) or table_row(outcome) for outcome in measured))
    print("", *conclusions(outcomes), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", type=int, default=500)
    parser.add_argument("--only", default="")
    chosen = parser.parse_args()
    report(measure(cell, chosen.seed, chosen.logs) for cell in CELLS if chosen.only in cell.name)
