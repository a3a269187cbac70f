"""Evaluations whose outcomes are known by construction, and a job's history."""

from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import offpolicy as op

DATA = Path(__file__).parents[2] / "data"
HOSTILE = '<img src="beacon.png"><script>document.title="run"</script> $x^$ & 日本\x1b\u202e'


def coin_log(rows=4000, segments=1):
    """A fair coin picks the action, and action 1 earns 1 more. Late segments have few rows."""
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=rows)
    return pl.DataFrame(
        {
            "episode": np.arange(rows),
            "shop": (segments * rng.random(rows) ** 3).astype(int),
            "action": action,
            "reward": 5 + action + rng.normal(size=rows),
            "propensity": 0.5,
        }
    )


def leaning(probability):
    """The policy that takes action 1 this often, whose lift is `probability` − 0.5."""
    return pl.when(pl.col("action") == 1).then(probability).otherwise(1 - probability)


def _commute():
    return DATA / "commute.parquet", {"planner": DATA / "policy.csv"}, {}


def _ten():
    policies = {f"lean {p}": leaning(p) for p in (0.0, 0.2, 0.4, 0.499, 0.6, 0.75, 0.99, 1.0)}
    rare = pl.when(pl.col("episode") < 5).then(1.0).otherwise(1e-4)
    unseen = pl.DataFrame({"action": [0, 1, 2], "probability": [0.1, 0.85, 0.05]})
    return coin_log(), policies | {"a_very_long_name_" * 5: rare, "tries a third": unseen}, {}


def _segments():
    flipped = pl.when(pl.col("shop") % 3 == 0).then(leaning(0.1)).otherwise(leaning(0.9))
    return coin_log(30_000, 200), {"mixed": flipped}, {"by": "shop"}


def _few_segments():
    policies = {"planner": DATA / "policy.csv", "uniform": op.policies.uniform("commute")}
    return DATA / "commute.parquet", policies, {"by": "weather"}


def _insufficient():
    log = pl.read_parquet(DATA / "commute.parquet").filter(pl.col("episode") < 60)
    return log, {"planner": DATA / "policy.csv"}, {}


def _hostile():
    log = coin_log().with_columns(
        pl.format("{}{}", pl.lit(HOSTILE), pl.col("episode") % 2).alias(HOSTILE)
    )
    return log, {HOSTILE: leaning(0.9), "_hidden": leaning(0.2)}, {"by": HOSTILE}


_CASES = {
    "one": _commute,
    "ten": _ten,
    "segments": _segments,
    "few segments": _few_segments,
    "insufficient": _insufficient,
    "hostile": _hostile,
    "logger": lambda: (DATA / "commute.parquet", {}, {}),
    "logger by segment": lambda: (DATA / "commute.parquet", {}, {"by": "weather"}),
}
NAMES = list(_CASES)


@cache
def evaluated(name):
    """The result, its log and its policies."""
    log, policies, options = _CASES[name]()
    return op.evaluate(log, policies, **options), log, policies


def history(name, runs=12):
    """The case's headlines, drifting upwards. The fourth run has too little evidence."""
    headlines = evaluated(name)[0].headlines
    frames = []
    for run in range(runs):
        finished = datetime(2026, 3, 1, 2, tzinfo=UTC) + timedelta(days=run)
        rows = headlines.with_columns(pl.col("value", "lower", "upper") + 0.05 * run)
        if run == 3:
            rows = rows.with_columns(
                pl.col("lower", "upper") * None, value=1000.0, verdict=pl.lit("insufficient")
            )
        frames.append(
            rows.select(pl.lit(str(run)).alias("run"), pl.lit(finished).alias("finished"), pl.all())
        )
    return pl.concat(frames)


@cache
def page(name):
    result, log, policies = evaluated(name)
    runs = history(name) if name in ("one", "few segments", "hostile") else None
    title = HOSTILE if name == "hostile" else "Policy evaluation"
    return op.render_report(result, title=title, logs=log, policies=policies, history=runs)
