"""`annotate`: the log's rows with their returns, first-visit flags, ratios and weights."""

from functools import partial

import polars as pl

from offpolicy import expr
from offpolicy.errors import require_unit_interval
from offpolicy.evaluation.rows import rows_with
from offpolicy.logs import Batch, LogSource, as_logs
from offpolicy.logs.weighting import Probabilities, TargetSource, Weighting

_TARGET = "target"


def annotate(
    logs: LogSource, policy: TargetSource | None = None, *, gamma: float = 1.0
) -> pl.LazyFrame:
    """The log's columns, one row for each step, followed by those of `offpolicy.expr`.

    They are `discounted_return`; `first_visit` and `first_visit_pair` if the log has states and
    actions; and with a policy `ratio`, `weight` (steps 0 to t), `weight_to_go` (t to the end) and
    their logarithms. The log is checked at once; a large one is read again when the query runs.
    """
    require_unit_interval("gamma", gamma)
    logs = as_logs(logs)
    weighting = Weighting.of(logs, {} if policy is None else {_TARGET: policy})
    columns = logs.columns("reward") + logs.present("state") + weighting.columns
    if logs.has("state"):
        columns += logs.present("action")
    if not logs.bandit:
        columns += logs.present("terminated", "truncated")
    return rows_with(
        logs, columns, partial(_annotations, weighting=weighting, gamma=gamma), "Annotating"
    )


def _annotations(batch: Batch, weighting: Weighting, gamma: float) -> list[pl.Series]:
    returns = batch.running_sum(batch.numbers("reward"), gamma, reverse=True)
    added = [pl.Series("discounted_return", returns), *_first_visits(batch)]
    if not weighting.targets:
        return added
    log_ratio = Probabilities(batch, weighting).log_ratio(_TARGET)
    logarithms = {
        "ratio": pl.Series(log_ratio),
        "weight": pl.Series(batch.running_sum(log_ratio)),
        "weight_to_go": pl.Series(batch.running_sum(log_ratio, reverse=True)),
    }
    added += [values.exp().alias(name) for name, values in logarithms.items()]
    return added + [values.alias(f"log_{name}") for name, values in logarithms.items()]


def _first_visits(batch: Batch) -> list[pl.Series]:
    state = [column.name for column in batch.columns if column.role == "state"]
    flags = [expr.first_visit(state, step=None)] if state else []
    if state and batch.has("action"):
        flags.append(expr.first_visit_pair(state, step=None))
    return batch.frame.with_columns(batch.episode_numbers).select(flags).get_columns()
