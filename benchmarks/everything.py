"""Every feature, through every interface, on small and large logs of many shapes.

    python -m benchmarks.everything [start | interfaces | shapes]... [--rows N]...

`start` and `interfaces` take a few minutes, and `shapes` about ten with 20M rows.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import polars as pl

import offpolicy as op
from benchmarks.evaluate import polars_query
from benchmarks.timing import print_table, race
from benchmarks.variety import VARIETIES, Case

GAMMA = 0.99
COMMAND = Path(sys.executable).with_name("offpolicy")
EXAMPLE = Path(__file__).parents[1] / "data"

FEATURES: dict[str, Callable[[Case], object]] = {
    "evaluate": lambda c: op.evaluate(c.logs, c.policies, gamma=GAMMA, **c.options),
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
ON_EVERY_SHAPE = ("evaluate", "check", "annotate", "values", "values --method td")


def _out(case: Case) -> Path:
    return case.log.with_name("out.parquet")


def _run(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL)


def _best(work: Callable[[], object], rows: int) -> float:
    return race({"": work}, rounds=3 if rows <= 2_000_000 else 1)[""]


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
    with tempfile.TemporaryDirectory() as folder:
        case = VARIETIES["Plain"].make(1_000, Path(folder))
        query = partial(polars_query, case.log / "log.parquet", case.policies[0])
        evaluate = partial(FEATURES["evaluate"], case)
        warm = race({"A bare Polars query of 1,000 rows": query, "Evaluating them": evaluate}, 20)
    for group in (times, warm):
        first = next(iter(group.values()))
        yield from ([name, seconds, seconds / first] for name, seconds in group.items())


def interface_rows(sizes: list[int]) -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as folder:
        cases = {rows: VARIETIES["Plain"].make(rows, Path(folder, str(rows))) for rows in sizes}
        for name, feature in FEATURES.items():
            yield [
                f"`{name}`",
                "Python",
                *(_best(partial(feature, c), n) for n, c in cases.items()),
            ]
            yield ["", "Command", *(_best(partial(_command, name, c), n) for n, c in cases.items())]
        yield ["`run`, no cache", "Job", *(_best(partial(_job, c), n) for n, c in cases.items())]


def _command(feature: str, case: Case) -> None:
    name, *flags = feature.split()
    if name != "check":
        flags += ["--gamma", GAMMA]
    if name in ("evaluate", "check", "annotate"):
        flags += ["--policy", case.policies[0]]
    if name in ("annotate", "learn"):
        flags += ["--out", _out(case)]
    _run(COMMAND, name, case.log, *flags)


def _job(case: Case) -> None:
    job = case.log.with_name("job.toml")
    settings = f"logs = 'log'\nout = 'results'\ngamma = {GAMMA}\ncache = false\n"
    job.write_text(f"{settings}[policies]\nnew = '{case.policies[0].name}'\n")
    _run(COMMAND, "run", job)


def shape_rows(rows: int) -> Iterator[list[object]]:
    """Seconds for the plain log, and for the others their multiple of that."""
    plain: list[float] = []
    for name, variety in VARIETIES.items():
        with tempfile.TemporaryDirectory() as folder:
            case = variety.make(rows, Path(folder))
            times = [_best(partial(FEATURES[feature], case), rows) for feature in ON_EVERY_SHAPE]
        if not plain:
            plain = times
            yield [name, *(f"{seconds:.3g} s" for seconds in times)]
        else:
            yield [name, *(f"{own / base:.1f}×" for own, base in zip(times, plain, strict=True))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["start", "interfaces", "shapes"])
    parser.add_argument("--rows", type=int, action="append")
    chosen = parser.parse_args()
    sizes = chosen.rows or [2_000_000, 20_000_000]
    print(f"Polars {pl.__version__} on {pl.thread_pool_size()} threads")
    if "start" in chosen.parts:
        print_table(["Fixed costs", "Seconds", "Ratio"], start_rows())
    if "interfaces" in chosen.parts:
        header = ["Seconds", "Through", *(f"{rows:,} rows" for rows in (1_000, *sizes))]
        print_table(header, interface_rows([1_000, *sizes]))
    for rows in sizes if "shapes" in chosen.parts else []:
        print_table([f"{rows:,} rows", *(f"`{name}`" for name in ON_EVERY_SHAPE)], shape_rows(rows))


if __name__ == "__main__":
    main()
