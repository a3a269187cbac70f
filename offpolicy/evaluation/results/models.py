"""The tables on features: how well the models predict, and how the policies overlap the logger."""

from collections.abc import Sequence

import polars as pl

from offpolicy.arrays import divide
from offpolicy.evaluation.appraisal import Appraisal
from offpolicy.inference.overlap import PROPENSITY_EDGES, overlap
from offpolicy.policy.fitted_logger import FittedLogger


def models_table(policies: Sequence[Appraisal]) -> pl.DataFrame | None:
    """`explained` is out of fold: R² for a metric, and the fall in log loss for the logger."""
    rows: dict[tuple[str, str | None], tuple[int, float]] = {}
    for policy in policies:
        if (learner := policy.plan.learner(policy.case)) and (
            found := learner.accuracy(policy.case)
        ):
            rows["reward", policy.case.metric.name] = found
    if isinstance(logger := policies[0].plan.weighting.logger, FittedLogger):
        rows["logger", None] = logger.model.rows, logger.model.explained
    schema = {"model": pl.String, "metric": pl.String, "rows": pl.Int64, "explained": pl.Float64}
    return (
        pl.DataFrame([key + own for key, own in rows.items()], schema, orient="row")
        if rows
        else None
    )


def overlap_table(policies: Sequence[Appraisal]) -> pl.DataFrame | None:
    """By band of propensity: the share of the logged rows, and of each policy's probability."""
    edges, tables = [0.0, *PROPENSITY_EDGES, 1.0], []
    for policy in (policy for policy in policies if overlap(policy.name) in policy.sums):
        rows, mass = policy.sums[overlap(policy.name)].values
        bands = {"propensity_from": edges[:-1], "propensity_to": edges[1:]}
        shares = {
            "rows": rows / rows.sum(),
            "probability": divide(mass, max(rows.sum(), mass.sum())),
        }
        tables.append(pl.DataFrame({"policy": policy.name} | bands | shares))
    return pl.concat(tables) if tables else None
