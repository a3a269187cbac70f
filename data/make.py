"""Makes the example log and policy: `python data/make.py`."""

from pathlib import Path

import polars as pl

import offpolicy as op

HERE = Path(__file__).parent


def main() -> None:
    model = op.Model("commute")
    log = op.simulate(model, policy="habit", episodes=3_000, seed=1)
    weather = pl.col("state").str.split("/").list.get(1)
    log.drop("truncated").with_columns(weather=weather).write_parquet(HERE / "commute.parquet")
    model.policies["habit"].write_csv(HERE / "habit.csv")
    best = op.policies.epsilon_greedy(op.solve(model), epsilon=0.3)
    best.with_columns(pl.col("probability").round(6)).write_csv(HERE / "policy.csv")


if __name__ == "__main__":
    main()
