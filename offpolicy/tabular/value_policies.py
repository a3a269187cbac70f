"""Policy tables from a model, or from action values.

Action values are a table of the state columns, the action column and `value`, or a result that
holds one. An action whose value is null is never the best, but is still explored.
"""

from typing import TYPE_CHECKING, Any

import polars as pl

from offpolicy.errors import OptionError, PolicyError, described, require_unit_interval, suggestion
from offpolicy.files.names import find_column
from offpolicy.files.tables import TableSource, label_of, read_table
from offpolicy.policy import PROBABILITY
from offpolicy.result import Result

if TYPE_CHECKING:
    from offpolicy.tabular.models.model import ModelSource

_VALUE = pl.col("value")
# Values this near, relative to their size, differ by rounding alone.
_TIE = 1e-12


def uniform(model: "ModelSource | Result", action: str = "action") -> pl.DataFrame:
    """The policy that takes each action of a model, or of a table of action values, as often."""
    from offpolicy.tabular.models.model import Model, as_model
    from offpolicy.tabular.models.starts import is_table

    source: Any = model
    if is_table(source):
        source = read_table(source, ["state", action])
    if isinstance(source, Result) or (is_table(source) and find_column("value", source.columns)):
        return _policy(source, action, 1 / pl.len())
    given: Any = model
    known = Model(given, action=action) if is_table(given) else as_model(given)
    return _policy(known.pairs.with_columns(value=0.0), known.action, 1 / pl.len())


def greedy(action_values: TableSource | Result, action: str = "action") -> pl.DataFrame:
    """The best action of each state. Actions that tie share the probability.

    Values tie if they differ by rounding alone or, in a `Solution`, by no more than its accuracy.
    """
    return epsilon_greedy(action_values, 0.0, action)


def epsilon_greedy(
    action_values: TableSource | Result, epsilon: float = 0.1, action: str = "action"
) -> pl.DataFrame:
    """The policy that takes the best action, but with chance ε a random one.

    π(a|s) = ε / |A(s)|, plus 1 − ε shared among the best actions.
    """
    require_unit_interval("epsilon", epsilon)
    # Each of two equal values may be off by the accuracy.
    margin = _TIE * _VALUE.max().abs() + 2 * getattr(action_values, "accuracy", 0.0)
    best = (_VALUE.max() - margin <= _VALUE).fill_null(False)
    return _policy(action_values, action, epsilon / pl.len() + (1 - epsilon) * best / best.sum())


def softmax(
    action_values: TableSource | Result, temperature: float = 1.0, action: str = "action"
) -> pl.DataFrame:
    """The policy that prefers actions of higher value: π(a|s) ∝ exp(Q(s, a) / temperature).

    An action whose value is null is never taken.
    """
    if not temperature > 0:
        raise OptionError(f"temperature must be above 0, not {temperature}. For 0 use `greedy`.")
    odds = ((_VALUE - _VALUE.max()) / temperature).exp().fill_null(0.0)
    return _policy(action_values, action, odds / odds.sum())


def action_values_of(result: Result) -> pl.DataFrame:
    """The table in which a result holds Q: `action_values`, or else its main one."""
    tables = result.tables()
    return tables.get("action_values", next(iter(tables.values())))


def _policy(source: TableSource | Result, action: str, probability: pl.Expr) -> pl.DataFrame:
    table = _action_values(source, action)
    state = table.columns[:-2]
    chosen = (probability.over(state) if state else probability).alias(PROBABILITY)
    # A state without any value has NaN, and is left out.
    table = table.with_columns(chosen).drop("value")
    return table.filter(pl.col(PROBABILITY).fill_nan(0.0) > 0)


def _action_values(source: TableSource | Result, action: str) -> pl.DataFrame:
    """The state columns, the action and `value`. Columns after both, like `visits`, are dropped."""
    label = label_of(source, "The table of action values")
    if isinstance(source, Result):
        holds_actions = hasattr(source, "action_values") or getattr(source, "of", "") == "action"
        source = action_values_of(source)
        if holds_actions and action not in source.columns and "value" in source.columns[1:]:
            action = source.columns[source.columns.index("value") - 1]
    raw = read_table(source, ["state", action, "value"])
    found = [find_column(name, raw.columns) for name in (action, "value")]
    roles = [name for name in found if name]
    if len(roles) < 2:
        name = "value" if found[0] else action
        raise PolicyError(f"{label} has no column {name!r}. {suggestion(name, raw.columns)}")
    keys = raw.columns[: max(map(raw.columns.index, roles))]
    state = [name for name in raw.columns if name in keys or name == "state"]
    keys = [*(name for name in state if name not in roles), roles[0]]
    given = raw[roles[1]]
    table = raw.select(pl.selectors.by_name(keys), value=given.cast(pl.Float64, strict=False))
    faults = {
        "is no finite number": given.is_not_null() & ~table["value"].is_finite().fill_null(False),
        "is given twice": table.drop("value").is_duplicated(),
    }
    for cause, wrong in faults.items():
        if wrong.any():
            row = table.drop("value").row(wrong.arg_true()[0], named=True)
            raise PolicyError(f"{label}: the value of {described(row)} {cause}.")
    return table
