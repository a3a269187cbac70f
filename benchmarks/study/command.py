"""How often intervals cover the exact truth, and how often decisions are wrong.

The seed draws the logs, and in the first table the problems too. Set OFFPOLICY_PUBLIC_DATA to add
ICU-Sepsis. To compare with another version, put its package `offpolicy` alone in a folder, and run

    PYTHONPATH=FOLDER:. python -P -m benchmarks.study --save old.json
    python -m benchmarks.study --against old.json
"""

import argparse
import json
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import offpolicy as op
from benchmarks.study import report
from benchmarks.study.cells import CELLS, Cell
from benchmarks.study.measure import Outcome, measure, measure_scenario
from benchmarks.study.nightly import SERIES, Gate, Series, measure_series
from benchmarks.study.scenarios import SCENARIOS
from benchmarks.study.trials import Scenario
from benchmarks.study.versions import offers
from benchmarks.timing import print_table

EVERY = [*CELLS, *SCENARIOS, *SERIES]


def arguments() -> argparse.Namespace:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--logs", type=int, default=500, help="logs for each cell, or series for each gate")
    add("--only", default="", help="a regular expression, sought in each cell's 'name [kind]'")
    add("--processes", type=int, default=1)
    add("--brief", action="store_true", help="skip the column, `wis` alone and the true Q")
    add("--save", type=Path, help="keep each log's width in this JSON file")
    add("--against", type=Path, help="compare with a file that was saved with the same seed")
    return parser.parse_args()


def label(cell: Cell | Scenario | Series) -> str:
    kind = {Cell: "coverage", Series: "series"}.get(type(cell)) or cell.kind
    return f"{cell.name} [{kind}]"


def work(index: int, chosen: argparse.Namespace) -> Outcome | Gate | None:
    """The figures of a cell, or None if this version lacks a call that it needs."""
    cell = EVERY[index]
    if isinstance(cell, Cell):
        return measure(cell, chosen.seed, chosen.logs, chosen.brief)
    if isinstance(cell, Series):
        return measure_series(cell, chosen.seed, chosen.logs)
    if all(map(offers, cell.needs)):
        return measure_scenario(cell, chosen.seed, chosen.logs)
    return None


def study(chosen: argparse.Namespace, mapped: Callable[..., Iterator]) -> None:
    saved = json.loads(chosen.against.read_text()) if chosen.against else {}
    picked = [i for i, cell in enumerate(EVERY) if re.search(chosen.only, label(cell))]
    results = mapped(partial(work, chosen=chosen), picked)
    rows: list[report.Row] = []

    def line(cell: Cell | Scenario | Series) -> list[object]:
        outcome = next(results)
        if isinstance(cell, Series):
            return report.gate_row(cell, outcome)
        if outcome is None:
            return [cell.name, cell.kind, "not available"]
        rows.append(row := report.Row(cell, outcome, saved.get(report.key(cell))))
        name = cell.name + (" (easy)" if outcome.is_easy else "")
        kind = [cell.kind] if isinstance(cell, Scenario) else []
        return [name, *kind, *row.shared(), *(row.against() if saved else []), *row.routes()]

    figures = [*report.SHARED, *(report.AGAINST if saved else [])]
    headers = {
        Cell: ["Problem", *figures, *([] if chosen.brief else report.ROUTES)],
        Scenario: ["Log", "Kind", *figures],
        Series: report.GATES,
    }
    print(f"{Path(op.__file__).resolve().parent}, seed {chosen.seed}, {chosen.logs} logs a cell")
    for kind, header in headers.items():
        if cells := [EVERY[i] for i in picked if isinstance(EVERY[i], kind)]:
            print_table(header, map(line, cells))
    print("", *report.conclusions(rows), sep="\n")
    if chosen.save:
        records = {report.key(row.cell): report.record(row.outcome) for row in rows}
        chosen.save.write_text(json.dumps(records))


def main() -> None:
    chosen = arguments()
    os.environ.update(POLARS_MAX_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    pool = ProcessPoolExecutor(chosen.processes, get_context("spawn"))
    try:
        study(chosen, pool.map)
    finally:
        pool.shutdown(cancel_futures=True)
