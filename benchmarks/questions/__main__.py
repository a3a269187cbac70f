"""python -m benchmarks.questions --help"""

import argparse
import re
import zlib
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from benchmarks.questions.cells import CELLS, Cell
from benchmarks.study.trials import Trial
from benchmarks.timing import print_table

HEADER = [
    "Log",
    "Size",
    "Answers",
    "`ok`",
    "Value",
    "Lift",
    "Wrong decisions",
    "Real changes found",
]
HEADER += ["Width / textbook", "RMSE / `wis`"]


def outcome(trial: Trial) -> list[float]:
    """NaN stands for what an unanswered log lacks."""
    result = trial.evaluate()
    own, lift = (
        result.headlines.filter(policy="new").row(0, named=True),
        result.lifts.row(0, named=True),
    )
    plain = result.estimates.filter(policy="new", estimator="wis")["value"]
    errors = [
        (value if value is not None else np.nan) - trial.value
        for value in (own["value"], next(iter(plain), None))
    ]
    if own["lower"] is None or lift["lower"] is None:
        return [0, 0, np.nan, np.nan, 0, 0, np.nan, *errors]
    sign = (lift["lower"] > 0) - (lift["upper"] < 0)
    return [
        1,
        own["verdict"] == "ok",
        own["lower"] <= trial.value <= own["upper"],
        lift["lower"] <= trial.lift <= lift["upper"],
        sign != 0 and sign != np.sign(trial.lift),
        sign != 0 and sign == np.sign(trial.lift),
        (own["upper"] - own["lower"]) / (3.92 * own["std_error"]) if own["std_error"] else np.nan,
        *errors,
    ]


def generator(cell: Cell, seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(cell.name.encode()), cell.size])


def row(cell: Cell, seed: int, logs: int) -> list[object]:
    rng = generator(cell, seed)
    columns = np.array([outcome(cell.draw(rng, cell.size)) for _ in range(logs)], float).T
    known = [column[np.isfinite(column)] for column in columns]
    shares = [f"{own.mean():.1%}" if len(own) else "-" for own in known[:6]]
    width = f"{np.median(known[6]):.2f}" if len(known[6]) else "-"
    ratio = (
        f"{np.sqrt((known[7] ** 2).mean() / (known[8] ** 2).mean()):.2f}" if len(known[8]) else "-"
    )
    return [cell.name, f"{cell.size:,}", *shares, width, ratio]


def rows(cells: Iterator[Cell], seed: int, logs: int) -> Iterator[list[object]]:
    for cell in cells:
        try:
            yield row(cell, seed, logs)
        except KeyError as missing:
            if "OFFPOLICY_PUBLIC_DATA" not in str(missing):
                raise


def main() -> None:
    parser = argparse.ArgumentParser(description="Coverage and decisions against exact truth.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", type=int, default=200, help="logs for each cell")
    parser.add_argument(
        "--only", default="", help="a regular expression, sought in 'group: name size'"
    )
    chosen = parser.parse_args()
    picked = [c for c in CELLS if re.search(chosen.only, f"{c.group}: {c.name} {c.size}")]
    for group, cells in groupby(picked, key=lambda cell: cell.group):
        print(f"\n{group}, seed {chosen.seed}, {chosen.logs} logs a cell")
        print_table(HEADER, rows(cells, chosen.seed, chosen.logs))


if __name__ == "__main__":
    main()
