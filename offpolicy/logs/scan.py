"""`scan_logs`: opening a log, and settling the roles of its columns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Literal, TypeAlias

import polars as pl

from offpolicy.errors import LogError, OptionError
from offpolicy.files.tables import FilePath, TableSource
from offpolicy.forking import require_running_polars
from offpolicy.logs.behavior import BehaviorSource
from offpolicy.logs.columns import ColumnSource, as_flag, column_expr, names_in, reveals
from offpolicy.logs.log import END_FLAGS, Logs
from offpolicy.logs.simulated import simulated_roles
from offpolicy.logs.sources.builtin import as_source
from offpolicy.logs.sources.parts import Source
from offpolicy.logs.where import condition_of, narrowed
from offpolicy.roles import LOG_ROLES, ROLES

Sources: TypeAlias = ColumnSource | Sequence[ColumnSource]

BATCH_ROWS = 750_000
_FRACTION = re.compile(r"(\d{1,9}) ?/ ?([1-9]\d{0,8})")


LogSource: TypeAlias = Logs | Source | TableSource | Sequence[TableSource]


def scan_logs(
    source: Source | TableSource | Sequence[TableSource],
    *,
    episode: Sources | None = None,
    bandit: bool = False,
    step: ColumnSource | None = None,
    time: ColumnSource | None = None,
    state: Sources | None = None,
    action: ColumnSource | None = None,
    reward: ColumnSource | None = None,
    propensity: ColumnSource | float | None = None,
    log_propensity: ColumnSource | float | None = None,
    density: bool = False,
    behavior: BehaviorSource | None = None,
    estimated: bool = False,
    terminated: ColumnSource | None = None,
    truncated: ColumnSource | None = None,
    next_state: Sources | None = None,
    sample_weight: ColumnSource | None = None,
    features: Sources | None = None,
    available: ColumnSource | None = None,
    logger: ColumnSource | None = None,
    where: str | pl.Expr | None = None,
    episodes_from_flags: bool = False,
    batch_rows: int = BATCH_ROWS,
    scratch: FilePath | None = None,
) -> Logs:
    """Open a log, and say what its columns mean. Rows are read only when they are needed.

    An argument that names a column also takes a Polars expression. By default it is the column
    of the argument's own name, except for `features`, `available` and `logger`.

    Args:
        source: A file, folder, glob or URL, a list of these, a Polars, pandas or Arrow frame, a
            Delta or Iceberg table, a `Query`, or a `Source` of your own.
        episode: One or more columns that identify an episode.
        bandit: Make every row its own episode.
        step: Integer counter within the episode, starting at the same number in all.
        time: Any sortable value, in place of `step`. With neither, rows count in file order.
        state: One or more discrete columns.
        action: The action that the logging policy (the logger) took.
        reward: The reward that followed: a finite number or a Boolean.
        propensity: The logger's probability of that action; a number, or a fraction such as
            "1/3", if it is always the same.
        log_propensity: Its natural logarithm, in place of `propensity`.
        density: Actions are continuous, so probabilities are densities and may exceed 1.
        behavior: The logger itself, in place of propensities: a policy table, one of `op.policies`,
            or a mapping from the names of several loggers. "estimate" fits it to the log.
        estimated: The propensities are someone's estimates, and were not logged.
        terminated: True on the last row of an episode that ended by itself.
        truncated: True on the last row of an episode that was cut off.
        next_state: The state that followed, in as many columns as `state`.
        sample_weight: 1 / the chance that the episode was kept in a down-sampled log.
        features: What was known before the action: numbers, categories, text labels or lists of
            numbers, which may be null.
        available: A list of the actions that could be taken in the row, or a list of Booleans
            for the actions 0, 1, …
        logger: The name of the row's logger, if `behavior` is a mapping from several names.
        where: Keeps the episodes that match, as an expression or as SQL such as "country = 'DE'".
            It must hold for all rows of an episode or for none. Null counts as false.
        episodes_from_flags: For rows in order with no episode column: an episode ends where
            `terminated` or `truncated` is true.
        batch_rows: About how many rows are worked on at once. It never changes a result.
        scratch: The folder for temporary files; the system's by default.
    """
    arguments = locals()
    require_running_polars()
    arguments |= {
        role: _column_or_constant(arguments[role]) for role in ("propensity", "log_propensity")
    }
    roles = {role: given for role in LOG_ROLES if (given := as_list(arguments[role]))}
    _check_roles(roles, bandit, batch_rows)
    expected = [s for role in LOG_ROLES for s in roles.get(role, [role]) if isinstance(s, str)]
    condition = condition_of(where, roles)
    if episodes_from_flags and (bandit or "episode" in roles):
        raise OptionError("--episodes-from-flags replaces --episode and --bandit. Drop one.")
    found = as_source(source, scratch)
    estimated = estimated or (isinstance(behavior, str) and behavior == "estimate")
    settings = roles, bandit, density, behavior, batch_rows, scratch
    logs = Logs(found, found.parts(expected), *settings, estimated=estimated)
    logs = _with_fraction(_with_simulated_roles(logs))
    logs = _numbered_by_flags(logs) if episodes_from_flags else logs
    return logs if condition is None else narrowed(logs, condition)


def _with_simulated_roles(logs: Logs) -> Logs:
    """Named roles win, and features stand in for the state."""
    found = simulated_roles(logs.names)
    if "features" in logs.roles:
        found.pop("state", None)
    return replace(logs, roles={**found, **logs.roles})


def _with_fraction(logs: Logs) -> Logs:
    """A propensity such as "1/3" is that number, unless a column has this name."""
    (given,) = logs.sources("propensity")
    if isinstance(given, str) and (parts := _FRACTION.fullmatch(given)) and logs.lacking(given):
        constant = pl.lit(int(parts[1]) / int(parts[2]))
        return replace(logs, roles={**logs.roles, "propensity": [constant]})
    return logs


def _numbered_by_flags(logs: Logs) -> Logs:
    if logs.source.why_unordered:
        raise LogError(
            f"The episodes of {logs.label} cannot be told from flags. {logs.source.why_unordered} "
            "Name the column that identifies an episode with --episode (episode=)."
        )
    if not (flags := [column.source for column in logs.present(*END_FLAGS)]):
        raise LogError(
            f"{logs.label} has no column 'terminated' or 'truncated'. Name the flag that ends an "
            "episode with --terminated or --truncated (terminated=, truncated=)."
        )
    values = (column_expr(flag) if isinstance(flag, str) else flag for flag in flags)
    ends = pl.any_horizontal(as_flag(value).fill_null(False) for value in values)
    episode = ends.shift(fill_value=False).cast(pl.Int64).cum_sum().alias("episode")
    return replace(logs, roles={**logs.roles, "episode": [episode]}, episodes_from_flags=True)


def as_logs(source: LogSource) -> Logs:
    """`source` itself, or its scan with every role at its default."""
    require_running_polars()
    return source if isinstance(source, Logs) else scan_logs(source)


def as_list(sources: Sources | Literal[False] | None) -> list[ColumnSource]:
    """No column, one or several as a list."""
    if sources is None or sources is False:
        return []
    is_several = isinstance(sources, Iterable) and not isinstance(sources, str)
    found = list(sources) if is_several else [sources]  # type: ignore[arg-type]
    for wrong in (each for each in found if not isinstance(each, str | pl.Expr)):
        kind = type(wrong).__name__
        raise OptionError(f"Give a column by its name or as a Polars expression, not as {kind}.")
    return found  # type: ignore[return-value]


def refuse_as_feature(features: Sequence[ColumnSource], outcome: ColumnSource, what: str) -> None:
    """Refuse a feature that reads the one column which an outcome is made from."""
    if any(reveals(each, outcome) for each in features):
        raise OptionError(
            f"The features include {names_in(outcome)[0]!r}, which is {what.replace('_', ' ')}. "
            "A feature must be known before the action is chosen: leave it out."
        )


def _column_or_constant(source: ColumnSource | float | None) -> ColumnSource | None:
    return pl.lit(float(source)) if isinstance(source, Real | float | int) else source


def _check_roles(
    roles: Mapping[str, Sequence[ColumnSource]], bandit: bool, batch_rows: int
) -> None:
    for role, sources in roles.items():
        if len(sources) > 1 and not ROLES[role].several:
            raise OptionError(f"{role} takes one column. Combine several with an expression.")
    if bandit and "episode" in roles:
        raise OptionError("--bandit makes every row its own episode. Drop it, or drop --episode.")
    if "propensity" in roles and "log_propensity" in roles:
        raise OptionError("Give either --propensity or --log-propensity, not both.")
    for role in ("action", "reward", "propensity", "log_propensity"):
        refuse_as_feature(roles.get("features", []), roles.get(role, [role])[0], f"the {role}")
    if not isinstance(batch_rows, Integral) or batch_rows < 1:
        raise OptionError(f"batch_rows must be at least 1 and an integer, not {batch_rows!r}.")
