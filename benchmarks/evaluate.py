"""`evaluate` beside the queries that an analyst would write, and the bare Parquet read.

python -m benchmarks.evaluate [ROWS]
"""

import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.logs import Shape
from benchmarks.timing import print_table, race

GAMMA = 0.99
THREE = ["ois", "wis", "pdis"]


def polars_query(log: Path, policy: Path) -> tuple[float, ...]:
    """`ois`, `wis` and `pdis`, with no checks and no intervals."""
    weight, reward = pl.col("weight"), pl.col("discounted")
    return (
        pl.scan_parquet(log)
        .join(pl.scan_parquet(policy), on=["state", "action"])
        .sort("episode", "step")
        .with_columns(
            weight=(pl.col("probability") / pl.col("propensity")).cum_prod().over("episode"),
            discounted=pl.col("reward") * GAMMA ** pl.col("step"),
        )
        .group_by("episode")
        .agg(weight.last(), reward.sum(), pdis=(weight * reward).sum())
        .select(
            ois=(weight * reward).mean(),
            wis=(weight * reward).sum() / weight.sum(),
            pdis=pl.mean("pdis"),
        )
        .collect()
        .row(0)
    )


def duckdb_query(log: Path, policy: Path) -> tuple[float, ...]:
    """The same in SQL."""
    query = """
        with steps as (
            select episode, step, reward * pow($gamma, step) as discounted,
                product(probability / propensity) over (
                    partition by episode order by step rows unbounded preceding
                ) as weight
            from read_parquet($log) join read_parquet($policy) using (state, action)
        ), episodes as (
            select arg_max(weight, step) as weight, sum(discounted) as earned,
                sum(weight * discounted) as pdis
            from steps group by episode
        )
        select avg(weight * earned), sum(weight * earned) / sum(weight), avg(pdis) from episodes
    """
    parameters = {"gamma": GAMMA, "log": str(log), "policy": str(policy)}
    return duckdb.execute(query, parameters).fetchall()[0]


def ours(log: Path, policy: Path, estimators: list[str] | None) -> list[float]:
    return (
        op.evaluate(log, policy, gamma=GAMMA, estimators=estimators)
        .estimates["value"][1:]
        .to_list()
    )


def main(rows: int = 10_000_000) -> None:
    shape = Shape(rows)
    with tempfile.TemporaryDirectory() as folder:
        log, policy = Path(folder, "log.parquet"), Path(folder, "policy.parquet")
        shape.frame().write_parquet(log)
        shape.policy().write_parquet(policy)
        many = {str(seed): shape.policy(seed) for seed in range(20)}
        for query in (polars_query, duckdb_query):
            np.testing.assert_allclose(ours(log, policy, THREE), query(log, policy), rtol=1e-9)
        times = race(
            {
                "Reading the Parquet file": lambda: pl.read_parquet(log),
                "The analyst's Polars query": lambda: polars_query(log, policy),
                "The same in DuckDB": lambda: duckdb_query(log, policy),
                "offpolicy: the same three, checks and intervals": lambda: ours(log, policy, THREE),
                "offpolicy: defaults, with a fitted Q": lambda: ours(log, policy, None),
                "offpolicy: defaults, 20 policies": lambda: op.evaluate(log, many, gamma=GAMMA),
                "offpolicy: `learn`": lambda: op.learn(log, gamma=GAMMA),
                "offpolicy: `values --method batch-td`": lambda: op.values(
                    log, method="batch-td", gamma=GAMMA
                ),
            }
        )
    peer = min(times["The analyst's Polars query"], times["The same in DuckDB"])
    default = times["offpolicy: defaults, with a fitted Q"]
    header = [f"{rows:,} steps", "Seconds", "Times as fast as the faster query", "Over defaults"]
    print_table(header, [(name, own, peer / own, own / default) for name, own in times.items()])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
