"""Each kind of question that `evaluate` takes, on a log of any size that suits it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.variety import VARIETIES, Variety

FEATURES = [f"x{number}" for number in range(8)]
_PLAIN, _BANDIT = VARIETIES["Plain"], VARIETIES["Bandit"]
_STATE, _ACTION = pl.col("state"), pl.col("action")


def _with(**columns: pl.Expr) -> Callable[[pl.DataFrame], pl.DataFrame]:
    return lambda rows: rows.with_columns(**columns)


def _with_features(rows: pl.DataFrame) -> pl.DataFrame:
    noise = np.random.default_rng(0).standard_normal((len(FEATURES), rows.height), np.float32)
    rows = rows.with_columns(**dict(zip(FEATURES, noise, strict=True))).drop("state")
    best = (pl.col("x0") > 0).cast(pl.Int64)
    reward = pl.col("reward") + pl.col("x1") + (best == _ACTION)
    return rows.with_columns(best=best, reward=reward, propensity=0.25)


def _priced(rows: pl.DataFrame) -> pl.DataFrame:
    price = pl.lit(pl.Series(np.random.default_rng(0).uniform(0, 10, rows.height)))
    reward = pl.col("reward") + price * (10 - price) / 10
    return rows.with_columns(action=price, reward=reward, propensity=0.1, price=4 + _STATE % 3)


def _asking(base: Variety, **options: object) -> Variety:
    return replace(base, options=options)


def _scanning(base: Variety, **roles: object) -> Variety:
    return replace(base, roles=base.roles | roles)


_TARGET = _with(target=pl.col("propensity") * (1.0 + (_ACTION % 2 - 0.5) / 50))
_METRICS = _with(**{f"m{k}": pl.col("reward").shuffle(k).abs() for k in range(5)})
_MEASURED = replace(_BANDIT, rows=_METRICS)
_LISTS = Variety({"length": 10}, rows=_TARGET, column=("target", "target"))
_ON_FEATURES = Variety(rows=_with_features, column=("chosen", "best"), roles={"features": FEATURES})
_BANDIT_ON_FEATURES = replace(_scanning(_ON_FEATURES, bandit=True), shape={"length": 1})
_CUT = _with(terminated=(pl.col("step") == 19) & (pl.col("episode") % 2 == 0), time=pl.col("step"))
_PAGE = _with(reward=pl.col("reward") * (pl.col("step") == 0))
_SCORES = _with(scores=pl.concat_arr((_STATE + action) % 5 for action in range(4)))

QUESTIONS: dict[str, dict[str, Variety]] = {
    "Episodes of 20 steps": {
        "Plain": _PLAIN,
        "A policy as a column": replace(_PLAIN, rows=_TARGET, column=("target", "target")),
        "An estimated logger": replace(
            _scanning(_PLAIN, behavior="estimate"), rows=lambda rows: rows.drop("propensity")
        ),
        "`where`": _scanning(_PLAIN, where="episode % 4 > 0"),
        "A Delta table": replace(_PLAIN, write=lambda rows, folder: rows.write_delta(folder)),
        "`horizon`": _asking(_PLAIN, horizon=10),
        "`gamma_per`": replace(_asking(_PLAIN, gamma_per=2), rows=_with(time=pl.col("step") * 3)),
        "`assume`": _asking(_PLAIN, assume="markov"),
        "`assume`, a lifetime": replace(_asking(_PLAIN, assume="markov"), rows=_CUT),
        "The average reward": _asking(_PLAIN, objective="average", assume="markov"),
        "Lists, independent": _asking(_LISTS, slate="independent"),
        "Lists, cascade": _asking(_LISTS, slate="cascade"),
        "Lists, additive": replace(
            _asking(_LISTS, slate="additive"), rows=lambda rows: _PAGE(_TARGET(rows))
        ),
    },
    "A bandit": {
        "Plain": _BANDIT,
        "`chosen`": replace(_BANDIT, rows=_with(best=_STATE % 4), column=("chosen", "best")),
        "`scores`": replace(_BANDIT, rows=_SCORES, column=("scores", "scores")),
        "`available`": replace(
            _scanning(_BANDIT, available="open"), rows=_with(open=pl.lit([0, 1, 2, 3]))
        ),
        "Five metrics": _asking(
            _MEASURED, metrics={f"m{k}": {"column": f"m{k}"} for k in range(5)}
        ),
        "A ratio": _asking(_MEASURED, metrics={"m": {"column": "m0", "per": "m1"}}),
        "A quantile": _asking(_MEASURED, metrics={"m": {"column": "m0", "quantile": 0.95}}),
        "CVaR": _asking(_MEASURED, metrics={"m": {"column": "m0", "cvar": 0.05}}),
        "A baseline": replace(_asking(_BANDIT, baseline="p0"), policies=2),
        "A price": replace(
            _asking(_scanning(_BANDIT, density=True), bandwidth="auto"),
            rows=_priced,
            column=("chosen", "price"),
        ),
    },
    "Eight features": {
        "Plain": _BANDIT_ON_FEATURES,
        "A fitted logger": replace(
            _scanning(_BANDIT_ON_FEATURES, behavior="estimate"),
            rows=lambda rows: _with_features(rows).drop("propensity"),
        ),
        "Episodes of 20 steps": _ON_FEATURES,
    },
}
