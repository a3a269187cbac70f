"""Halves and doubles each number of `offpolicy.inference.calibration`, and lists those unnoticed.

A 0 in a pair moves by half of the other number instead. The exit code is 1 if any survives.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import pytest

from benchmarks.timing import print_table
from offpolicy.inference import calibration

FOLDER = Path(__file__).parents[1] / "tests" / "evaluation"
TESTS = [FOLDER / "test_calibration.py", FOLDER / "test_interval_oracle.py"]
TESTS += [FOLDER.parent / "markov" / "test_thresholds.py"]


def mutants(value: float | tuple, beside: float = 0) -> Iterator[float | tuple]:
    if not isinstance(value, tuple):
        yield from (value / 2, value * 2) if value else (-beside / 2, beside / 2)
        return
    for place, part in enumerate(value):
        for changed in mutants(part, value[place - 1]):
            yield (*value[:place], changed, *value[place + 1 :])


def fails(test: pytest.Function) -> bool:
    try:
        test.function(**test.callspec.params)
    except Exception:
        return True
    return False


class Mutation:
    """A plugin of pytest that runs the collected tests under each mutant, until one fails."""

    def __init__(self) -> None:
        self.rows: list[tuple[str, str, str]] = []

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        tests = list(session.items)
        if broken := [test.name for test in tests if fails(test)]:
            pytest.exit(f"These fail with no change: {broken}", returncode=2)
        for name in filter(str.isupper, list(vars(calibration))):
            for mutant in mutants(getattr(calibration, name)):
                with patch.object(calibration, name, mutant):
                    caught = next(filter(fails, tests), None)
                self.rows.append((name, str(mutant), caught.name if caught else ""))
                if caught:
                    # The next mutant is likely to fail this test, or one that follows it.
                    place = max(tests.index(caught) - 1, 0)
                    tests = tests[place:] + tests[:place]
        return True


def main() -> int:
    mutation = Mutation()
    if code := pytest.main(["-qq", *map(str, TESTS)], plugins=[mutation]):
        return code
    print_table(["Constant", "Set to", "Fails"], mutation.rows)
    survivors = [f"{name} = {value}" for name, value, test in mutation.rows if not test]
    print(f"\n{len(survivors)} of {len(mutation.rows)} mutants survive.", *survivors, sep="\n")
    return int(bool(survivors))


if __name__ == "__main__":
    sys.exit(main())
