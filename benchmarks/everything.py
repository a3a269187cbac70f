"""Every feature, through every interface, on small and large logs of many shapes.

    python -m benchmarks.everything [start | interfaces | questions | shapes]... [--rows N]

`start` and `interfaces` take a few minutes, and each of the others about ten.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.asked import QUESTIONS
from benchmarks.evaluate import polars_query
from benchmarks.timing import print_table, race
from benchmarks.variety import GAMMA, VARIETIES, Case, Variety

COMMAND = Path(sys.executable).with_name("offpolicy")
EXAMPLE = Path(__file__).parents[1] / "data"

FEATURES: dict[str, Callable[[Case], object]] = {
    "evaluate": Case.evaluate,
    "check": lambda c: op.check(c.logs, c.policies),
    "annotate": lambda c: op.annotate(c.logs, c.policies[0], gamma=GAMMA).sink_parquet(_out(c)),
    "values": lambda c: op.values(c.logs, gamma=GAMMA),
    "values --method td": lambda c: op.values(c.logs, method="td", gamma=GAMMA),
    "values --method batch-td": lambda c: op.values(c.logs, method="batch-td", gamma=GAMMA),
    "learn": lambda c: op.learn(c.logs, gamma=GAMMA, out=_out(c)),
    "learn --method q-learning": lambda c: op.learn(
        c.logs, method="q-learning", gamma=GAMMA, out=_out(c)
    ),
}
ON_EVERY_SHAPE = list(FEATURES)[:-1]


def _out(case: Case) -> Path:
    return case.log.with_name("out.parquet")


def _run(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL)


def _best(work: Callable[[], object]) -> float:
    """The best of three, or of one that takes seconds."""
    first = race({"": work}, rounds=1)[""]
    return first if first > 2 else min(first, race({"": work}, rounds=2)[""])


@contextmanager
def _made(variety: Variety, rows: int) -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        yield variety.make(rows, Path(folder))


def start_rows() -> Iterator[list[object]]:
    policy = ("--policy", EXAMPLE / "policy.csv")
    times = race(
        {
            "`python -c 'import polars'`": partial(_run, sys.executable, "-c", "import polars"),
            "`offpolicy --help`": partial(_run, COMMAND, "--help"),
            "Evaluating the example": partial(
                _run, COMMAND, "evaluate", EXAMPLE / "commute.parquet", *policy
            ),
        },
        rounds=10,
    )
    with _made(VARIETIES["Plain"], 1_000) as case:
        query = partial(polars_query, case.log / "log.parquet", case.policies[0])
        evaluate = partial(FEATURES["evaluate"], case)
        warm = race({"A bare Polars query of 1,000 rows": query, "Evaluating them": evaluate}, 20)
    for group in (times, warm):
        first = next(iter(group.values()))
        yield from ([name, seconds, seconds / first] for name, seconds in group.items())


def interface_rows(sizes: list[int]) -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as folder:
        cases = [VARIETIES["Plain"].make(rows, Path(folder, str(rows))) for rows in sizes]
        for name, feature in FEATURES.items():
            yield [f"`{name}`", "Python", *(_best(partial(feature, case)) for case in cases)]
            yield ["", "Command", *(_best(partial(_command, name, case)) for case in cases)]
        jobs = (partial(_run, COMMAND, "run", case.job()) for case in cases)
        yield ["`run`, no cache", "Job", *map(_best, jobs)]


def _command(feature: str, case: Case) -> None:
    name, *flags = feature.split()
    if name != "check":
        flags += ["--gamma", GAMMA]
    if name in ("evaluate", "check", "annotate"):
        flags += ["--policy", case.policies[0]]
    if name in ("annotate", "learn"):
        flags += ["--out", _out(case)]
    _run(COMMAND, name, case.log, *flags)


def question_rows(questions: dict[str, Variety], rows: int) -> Iterator[list[object]]:
    """Seconds in Python, how they grow and compare with the first question's; and elsewhere."""
    plain = None
    for name, variety in questions.items():
        with _made(variety, rows // 10) as case:
            case.evaluate()
            small = _best(case.evaluate)
            command = _best(partial(_run, COMMAND, "evaluate", case.log, *case.flags()))
            job = _best(partial(_run, COMMAND, "run", case.job()))
        with _made(variety, rows) as case:
            large = _best(case.evaluate)
        plain = plain or large
        yield [name, large, f"{large / plain:.1f}×", f"{large / small:.1f}×", small, command, job]


def shape_rows(varieties: dict[str, Variety], rows: int) -> Iterator[list[object]]:
    """Seconds for the plain log, and for the others their multiple of that.

    Last comes the most that any feature's time grows, from a tenth of the rows.
    """
    plain: list[float] = []
    for name, variety in varieties.items():
        with _made(variety, rows // 10) as case:
            small = [_timed(feature, case) for feature in ON_EVERY_SHAPE]
        with _made(variety, rows) as case:
            times = [_timed(feature, case) for feature in ON_EVERY_SHAPE]
            if variety.scan:
                name += f" (Polars reads it in {_best(partial(variety.scan, case.log)):.2f} s)"
        shown = [f"{own / base:.1f}×" for own, base in zip(times, plain or times, strict=True)]
        growth = f"{np.nanmax(np.divide(times, small)):.1f}×"
        shown = shown if plain else [f"{seconds:.3g} s" for seconds in times]
        yield [name, *(cell.replace("nan×", "refused") for cell in shown), growth]
        plain = plain or times


def _timed(feature: str, case: Case) -> float:
    try:
        return _best(partial(FEATURES[feature], case))
    except op.InputError:
        return np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["start", "interfaces", "questions", "shapes"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--only", default="", help="a regular expression for questions and shapes")
    chosen = parser.parse_args()
    rows, small = chosen.rows, chosen.rows // 10

    def picked(varieties: dict[str, Variety]) -> dict[str, Variety]:
        return {n: v for n, v in varieties.items() if n == "Plain" or re.search(chosen.only, n)}

    print(f"Polars {pl.__version__} on {pl.thread_pool_size()} threads")
    if "start" in chosen.parts:
        print_table(["Fixed costs", "Seconds", "Ratio"], start_rows())
    if "interfaces" in chosen.parts:
        header = ["Seconds", "Through", *(f"{size:,} rows" for size in (1_000, small, rows))]
        print_table(header, interface_rows([1_000, small, rows]))
    for group, questions in QUESTIONS.items() if "questions" in chosen.parts else ():
        header = [group, f"{rows:,} rows, s", "Over plain", "Over a tenth", f"{small:,} rows, s"]
        if len(picked(questions)) > 1:
            print_table([*header, "Command", "Job"], question_rows(picked(questions), rows))
    if "shapes" in chosen.parts:
        header = [f"{rows:,} rows", *(f"`{name.split()[-1]}`" for name in ON_EVERY_SHAPE)]
        print_table([*header, "Over a tenth"], shape_rows(picked(VARIETIES), rows))


if __name__ == "__main__":
    main()
