"""Blackjack episodes a second, beside a loop over Gymnasium: python -m benchmarks.simulate

The loop only plays, and records nothing. Both stick on 20 or 21.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium

import offpolicy as op
from benchmarks.timing import print_table, race

FEW, MANY = 10_000, 2_000_000


def gymnasium_loop() -> None:
    environment = gymnasium.make("Blackjack-v1").unwrapped
    environment.reset(seed=0)
    for _ in range(FEW):
        (state, _), ended = environment.reset(), False
        while not ended:
            state, _, ended, _, _ = environment.step(int(state[0] < 20))


def ours(episodes: int, out: Path | None = None) -> None:
    op.simulate("blackjack", policy="stick-20", episodes=episodes, seed=0, out=out)


def command(out: Path) -> None:
    flags = ["--policy", "stick-20", "--episodes", str(MANY), "--seed", "0", "--out", str(out)]
    line = [sys.executable, "-m", "offpolicy", "simulate", "blackjack", *flags]
    subprocess.run(line, check=True, capture_output=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "log.parquet")
        ways = {
            "Gymnasium loop": (FEW, gymnasium_loop),
            "simulate, to a small frame": (FEW, lambda: ours(FEW)),
            "simulate, to a frame": (MANY, lambda: ours(MANY)),
            "simulate, to Parquet": (MANY, lambda: ours(MANY, out)),
            "the command, start-up included": (MANY, lambda: command(out)),
        }
        seconds = race({name: work for name, (_, work) in ways.items()}, rounds=3)
    rates = {name: episodes / seconds[name] for name, (episodes, _) in ways.items()}
    print_table(
        ["way", "episodes", "seconds", "episodes a second", "ratio"],
        (
            (
                name,
                f"{ways[name][0]:,}",
                seconds[name],
                f"{rate:,.0f}",
                round(rate / rates["Gymnasium loop"]),
            )
            for name, rate in rates.items()
        ),
    )


if __name__ == "__main__":
    main()
