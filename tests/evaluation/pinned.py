"""Varied evaluations, whose results by version 0.1.0 are kept in `tests/released/evaluation`.

With that version first on the path, `python -P tests/evaluation/pinned.py` writes them again.
"""

from pathlib import Path

import numpy as np
import polars as pl

import offpolicy as op

FOLDER = Path(__file__).parents[1] / "released" / "evaluation"
TABLES = ("estimates", "comparisons", "diagnostics", "ess_by_step", "heaviest_episodes")
EVERY = ["ois", "wis", "pdis", "wpdis", "dr", "wdr", "model", "magic"]
LOGGER = np.array([[0.5, 0.3, 0.2], [0.25, 0.25, 0.5], [0.4, 0.4, 0.2], [0.3, 0.4, 0.3]])
TARGET = pl.col("target")


def table(share):
    """The logger, moved by `share` toward the last action."""
    state, action = np.indices(LOGGER.shape).reshape(2, -1)
    moved = (1 - share) * LOGGER + share * np.array([0, 0, 1])
    return pl.DataFrame({"state": state, "action": action, "probability": moved.ravel()})


def log(lengths, share=0.1):
    # The legacy generator's streams are the ones that NumPy promises never to change.
    rng, lengths = np.random.RandomState(len(lengths)), np.asarray(lengths)
    episode, rows = np.repeat(np.arange(len(lengths)), lengths), lengths.sum()
    state = rng.randint(4, size=rows)
    action = (rng.rand(rows, 1) > LOGGER.cumsum(axis=1)[state, :-1]).sum(axis=1)
    target, q = table(share)["probability"].to_numpy().reshape(4, 3), rng.rand(4, 3) + np.arange(3)
    return pl.DataFrame(
        {
            "episode": episode,
            "step": np.arange(rows) - (lengths.cumsum() - lengths)[episode],
            "state": state,
            "action": action,
            "reward": state + action + rng.randn(rows),
            "propensity": LOGGER[state, action],
            "target": target[state, action],
            "q": q[state, action],
            "v": (q * target).sum(axis=1)[state],
            "shop": episode % 3,
            "group": episode // 4,
            "kept": 1.0 + episode % 2,
        }
    )


def cases():
    """By name, the arguments of `evaluate`."""
    uneven, one_step = log(np.random.RandomState(0).geometric(0.3, 1500)), log([1] * 3000)
    last = pl.col("reward") * (pl.col("step") == pl.col("step").max().over("episode"))
    two, predicted = {"a": table(0.1), "b": table(0.3)}, {"q_hat": "q", "v_hat": "v"}
    hidden = table(0.1).with_columns(pl.col("probability") * 0.96)
    hidden = hidden.vstack(
        hidden.filter(action=0).with_columns(pl.col("action") + 9, probability=0.04)
    )
    bandit = {"bandit": True, "batch_rows": 700}
    return {
        "plain": (log([6] * 2000), two, {"gamma": 0.9}),
        "every estimator": (uneven, two, {"estimators": EVERY, "confidence": 0.9}),
        "segments": (op.scan_logs(uneven, batch_rows=900), two, {"by": "shop"}),
        "clusters": (op.scan_logs(uneven, batch_rows=900), two, {"cluster": "group"}),
        "sample weights": (op.scan_logs(uneven, sample_weight="kept"), TARGET, {"gamma": 0.95}),
        "predictions": (uneven, TARGET, {**predicted, "by": "shop", "estimators": EVERY}),
        "logger's table": (op.scan_logs(uneven, behavior=table(0)), two, {}),
        "estimated logger": (op.scan_logs(uneven, behavior="estimate"), two, {}),
        "last rewards": (uneven.with_columns(last), {"a": table(0.2), "c": TARGET}, {}),
        "clipped": (uneven, two, {"clip": 3}),
        "unseen actions": (uneven, hidden, {"by": "shop"}),
        "long episodes": (log([3000] * 40, 0.001), {"a": table(0.001), "c": TARGET}, {}),
        "huge weights": (log([3000] * 5), table(0.9), {"gamma": 0.99}),
        "bandit": (op.scan_logs(one_step, **bandit), two, {"by": "shop", "cluster": "group"}),
        "bandit with predictions": (
            op.scan_logs(one_step, sample_weight="kept", **bandit),
            TARGET,
            {**predicted, "estimators": EVERY},
        ),
    }


def results():
    """By table, the rows of all cases."""
    found = {name: op.evaluate(a, b, **options) for name, (a, b, options) in cases().items()}
    return {
        table: pl.concat(
            [r.tables()[table].with_columns(case=pl.lit(name)) for name, r in found.items()],
            how="diagonal_relaxed",
        )
        for table in TABLES
    }


if __name__ == "__main__":
    for name, frame in results().items():
        frame.write_parquet(FOLDER / f"{name}.parquet")
