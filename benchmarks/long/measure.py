"""What one cell of the study comes to over many logs."""

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.long.cells import Cell

HEADER = [
    *("Cell", "Value", "Lift", "Answered", "Covered", "Lift covered", "Found", "Wrong"),
    *("Width", "RMSE of `model`", "of `wdr`", "of `wpdis`"),
]


def trial(cell: Cell, seed: int) -> dict:
    """One log's outcome, in its first segment."""
    result = op.evaluate(cell.draw(seed), {"new": cell.policy}, **cell.options)
    rows = result.estimates.filter(policy="new").unique("estimator", keep="first")
    headline, lift = (
        result.headlines.filter(policy="new").row(0, named=True),
        result.lifts.row(0, named=True),
    )
    (value, logged), answered = cell.truths, headline["lower"] is not None
    right, wrong = ("better", "worse") if value > logged else ("worse", "better")
    return (
        {
            "answered": answered,
            "covered": headline["lower"] <= value <= headline["upper"] if answered else None,
            "lift covered": None
            if lift["lower"] is None
            else lift["lower"] <= value - logged <= lift["upper"],
            "found": lift["decision"] == right,
            "wrong": lift["decision"] == wrong,
            "width": headline["upper"] - headline["lower"] if answered else None,
            "reason": None if answered else headline["reason"],
        }
        | dict.fromkeys(("model", "wdr", "wpdis"))
        | dict(rows.select("estimator", pl.col("value") - value).rows())
    )


def trials(cell: Cell, logs: int, seed: int) -> pl.DataFrame:
    return pl.DataFrame(
        [trial(cell, 10_000 * seed + log) for log in range(logs)], infer_schema_length=None
    )


def row_of(cell: Cell, found: pl.DataFrame) -> list:
    """Coverage is among the answered logs, and the other shares are of all."""
    means = {
        name: found[name].cast(pl.Float64).mean() for name in found.columns if name != "reason"
    }
    shares = (means[name] for name in ("answered", "covered", "lift covered", "found", "wrong"))
    errors = (found[name].drop_nulls().to_numpy() for name in ("model", "wdr", "wpdis"))
    return [
        cell.name,
        cell.truths[0],
        cell.truths[0] - cell.truths[1],
        *("" if share is None else f"{100 * share:.3g}%" for share in shares),
        means["width"] or "",
        *(float(np.sqrt(np.mean(each**2))) if len(each) else "" for each in errors),
    ]
