"""`scan_logs`: a log's source, and which of its columns plays which role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from numbers import Real
from typing import Protocol, TypeAlias

import polars as pl

from offpolicy.arrays import Flags
from offpolicy.cache.entries import Cache
from offpolicy.errors import LogError, OptionError, suggestion
from offpolicy.files.names import find_column, folded
from offpolicy.files.tables import FilePath, TableSource
from offpolicy.forking import require_running_polars
from offpolicy.logs.batch import Batch
from offpolicy.logs.behavior import BehaviorSource
from offpolicy.logs.columns import Column, ColumnSource, as_flag, column_expr
from offpolicy.logs.simulated import simulated_gamma, simulated_roles
from offpolicy.logs.sources.bounds import Bounds
from offpolicy.logs.sources.builtin import as_source
from offpolicy.logs.sources.parts import Part, Source
from offpolicy.logs.sql import fitted, sql_expression
from offpolicy.logs.window import Window
from offpolicy.roles import LOG_ROLES, ROLES

Sources: TypeAlias = ColumnSource | Sequence[ColumnSource]

BATCH_ROWS = 750_000
_END_FLAGS = ("terminated", "truncated")


class EpisodeFilter(Protocol):
    """Picks whole episodes, such as those held out for a test."""

    @property
    def columns(self) -> Sequence[Column]:
        """The columns that it reads."""

    def __call__(self, batch: Batch) -> Flags:
        """For each episode of the batch, whether to keep it."""


@dataclass(frozen=True, eq=False, repr=False)
class Logs:
    """A log and the meaning of its columns, from `scan_logs`. Its rows have not been read yet."""

    source: Source
    parts: Sequence[Part]
    roles: Mapping[str, Sequence[ColumnSource]]
    bandit: bool
    density: bool
    behavior: BehaviorSource | None
    batch_rows: int
    scratch: FilePath | None
    filters: tuple[EpisodeFilter, ...] = ()
    window: Window | None = None
    cache: Cache | None = None
    estimated: bool = False
    where: pl.Expr | None = None
    episodes_from_flags: bool = False

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns that any of its files has, if that file has rows."""
        filled = [part for part in self.parts if part.rows != 0] or self.parts
        names: list[str] = []
        for columns in dict.fromkeys(tuple(part.columns) for part in filled):
            known = set(map(folded, names))
            names += [name for name in columns if folded(name) not in known]
        return names

    @property
    def label(self) -> str:
        """Its name in messages."""
        more = len(self.parts) - 1
        return self.source.label or self.parts[0].label + (f" (and {more:,} more)" if more else "")

    @property
    def files(self) -> list[str]:
        """The paths of its files."""
        return [part.label for part in self.parts]

    @property
    def inputs(self) -> list[object]:
        """Its files, folders and globs and the logger's table, which outputs stay clear of."""
        loggers = self.behavior.values() if isinstance(self.behavior, Mapping) else [self.behavior]
        return [*self.source.paths, *loggers]

    def discount(self, gamma: float | None) -> float:
        """`gamma`, or else the one that `simulate` recorded in the log, or else 1."""
        return simulated_gamma(self.parts) if gamma is None else gamma

    def has(self, role: str) -> bool:
        """Whether the role was assigned, or a column carries its name."""
        if role in self.roles or not ROLES[role].implied:
            return role in self.roles
        derived_state = any(isinstance(source, pl.Expr) for source in self.roles.get("state", []))
        if role == "next_state" and derived_state:
            return False
        return all(find_column(name, self.names, self.label) for name in self._default(role))

    def columns(self, *roles: str) -> list[Column]:
        """The columns of these roles; a role that the log lacks is an error."""
        return [column for role in roles for column in self.assign(role, self.sources(role))]

    def sources(self, role: str) -> Sequence[ColumnSource]:
        """What was named for a role, or else its default. The log may lack these columns."""
        return self.roles.get(role) or self._default(role)

    def lacking(self, source: ColumnSource) -> list[str]:
        """The names of the columns that `source` reads and the log does not have."""
        if isinstance(source, str):
            return [] if find_column(source, self.names, self.label) else [source]
        return [name for name in source.meta.root_names() if name not in self.names]

    def present(self, *roles: str) -> list[Column]:
        """The columns of those of these roles that the log has."""
        return self.columns(*filter(self.has, roles))

    def labels(self, role: str) -> list[str]:
        """The user's names for a role's columns."""
        return [column.label for column in self.columns(role)]

    def assign(self, role: str, sources: Sequence[ColumnSource]) -> list[Column]:
        """Columns that play `role`, such as `by` or `target`, for one question."""
        columns = [self._column(role, source, index) for index, source in enumerate(sources)]
        labels = [column.label for column in columns]
        if ROLES[role].several and len(set(labels)) < len(labels):
            raise OptionError(f"The {role} columns {labels} repeat a name. Name each one once.")
        return columns

    def column_named(self, name: str, role: str) -> pl.Expr:
        """The expression for a column that is named as loosely as a role's may be.

        If the log lacks it, the error comes when it is used, along with any other missing ones.
        """
        if self.lacking(name) and column_expr(name).meta.is_column():
            return pl.col(name)
        return column_expr(str(self._column(role, name, 0).source))

    def structure(self) -> list[Column]:
        """The columns that say which episode a row is in, and where. A bandit has none."""
        if self.bandit:
            return []
        by_time = "time" in self.roles and "step" not in self.roles
        episode = self.columns("episode")
        order = self.present(*(["time"] if by_time else ["step", "time"]))[:1]
        if self.source.why_unordered and not order:
            raise LogError(
                f"{self.label} has no step and no time. {self.source.why_unordered} Name the "
                "column that orders an episode's rows with --step or --time (step=, time=)."
            )
        return episode + order + (self.present(*_END_FLAGS) if self.episodes_from_flags else [])

    def episode_key(self) -> list[ColumnSource]:
        return [] if self.bandit else [column.source for column in self.columns("episode")]

    def selecting_names(self) -> list[str]:
        """The names of the columns that tell each row's episode, and whether it is kept."""
        sources = [*self.episode_key(), *([] if self.where is None else [self.where])]
        return [name for source in sources for name in _names_in(source)]

    def _default(self, role: str) -> list[str]:
        if role != "next_state" or "state" not in self.roles:
            return [role]
        named = [f"next_{label}" for label in self.labels("state")]
        # A column `next_state` belongs to a column `state`, if there is one.
        if len(named) > 1 or any(find_column(name, self.names) for name in ("state", *named)):
            return named
        return [role]

    def _column(self, role: str, source: ColumnSource, index: int) -> Column:
        if isinstance(source, pl.Expr):
            for needed in self.lacking(source):
                raise LogError(
                    f"{self.label} has no column {needed!r}, which the expression for {role} "
                    f"reads. {suggestion(needed, self.names)}"
                )
            name = source.meta.output_name(raise_if_undetermined=False)
            return Column(role, source, role if name in (None, "literal") else str(name), index)
        found = find_column(source, self.names, self.label)
        if found is None:
            advice = f"{suggestion(source, self.names)} {how_to_name(role, source)}"
            raise LogError(f"{self.label} has no column {source!r}. {advice}")
        is_pattern = source == "*" or (source[:1], source[-1:]) == ("^", "$")
        if is_pattern and ROLES[role].kind == "key":
            raise LogError(f"Polars reads as a pattern the name of column {source!r}. Rename it.")
        return Column(role, found, source, index)

    def __repr__(self) -> str:
        return f"Logs({self.label!r}, columns={self.names})"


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
        propensity: The logger's probability of that action; a number if it is always the same.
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
    condition = _condition(where, roles)
    if episodes_from_flags and (bandit or "episode" in roles):
        raise OptionError("--episodes-from-flags replaces --episode and --bandit. Drop one.")
    found = as_source(source, scratch)
    estimated = estimated or (isinstance(behavior, str) and behavior == "estimate")
    settings = roles, bandit, density, behavior, batch_rows, scratch
    logs = Logs(found, found.parts(expected), *settings, estimated=estimated)
    logs = _with_simulated_roles(logs)
    logs = _numbered_by_flags(logs) if episodes_from_flags else logs
    return logs if condition is None else _narrowed(logs, condition)


def how_to_name(role: str, name: str) -> str:
    """The advice for a log that lacks the column `name`, which was to play this role."""
    flag = ROLES[role].flag or f"--{role.replace('_', '-')}"
    if "," in name:
        return f"For several columns, repeat {flag}."
    return ROLES[role].how_to_name or f"Name the right column with {flag} ({role}=)."


def none_selected(logs: Logs, why: str = "is selected") -> LogError:
    where = "" if logs.where is None else f" where {logs.where.meta.output_name()}"
    return LogError(f"{logs.label}: none of its episodes{where} {why}. Select more.")


def _condition(
    where: str | pl.Expr | None, roles: Mapping[str, Sequence[ColumnSource]]
) -> pl.Expr | None:
    """`where` as an expression that is named after its own text."""
    if where is None:
        return None
    if not isinstance(where, str | pl.Expr):
        raise OptionError(f"where takes SQL text or an expression, not {type(where).__name__}.")
    condition = sql_expression(where, "where") if isinstance(where, str) else where
    for role in ("action", "reward"):
        if len(own := _read_by(roles.get(role, [role])[0])) == 1 and own <= _read_by(condition):
            raise OptionError(
                f"where reads the {role}, which a new policy would change, so the episodes that it "
                "keeps would be no fair sample. Select by what was known before the first action."
            )
    return condition.alias(" ".join(str(where).split()))


def _narrowed(logs: Logs, where: pl.Expr) -> Logs:
    """The log under the condition, without the parts that hold no row of an episode it keeps."""
    logs = replace(logs, where=fitted(where, dict.fromkeys(logs.names, pl.Unknown())))
    assert logs.where is not None
    if logs.lacking(logs.where):
        # Reading the log tells of it, along with any other columns that are missing.
        return logs
    bounds = Bounds(logs.source, logs.parts)
    matches = bounds.may_match(logs.where)
    if matches.all():
        return logs
    if not matches.any():
        raise none_selected(logs)
    needed = bounds.may_share_episodes(logs.episode_key(), matches)
    marked = (replace(p, is_unmatched=not m) for p, m in zip(logs.parts, matches, strict=True))
    return replace(logs, parts=list(compress(marked, needed)))


def _with_simulated_roles(logs: Logs) -> Logs:
    """Named roles win, and features stand in for the state."""
    found = simulated_roles(logs.names)
    if "features" in logs.roles:
        found.pop("state", None)
    return replace(logs, roles={**found, **logs.roles})


def _numbered_by_flags(logs: Logs) -> Logs:
    if logs.source.why_unordered:
        raise LogError(
            f"The episodes of {logs.label} cannot be told from flags. {logs.source.why_unordered} "
            "Name the column that identifies an episode with --episode (episode=)."
        )
    if not (flags := [column.source for column in logs.present(*_END_FLAGS)]):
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


def as_list(sources: Sources | None) -> list[ColumnSource]:
    """None, one column or several as a list."""
    if sources is None:
        return []
    return [sources] if isinstance(sources, str | pl.Expr) else list(sources)


def refuse_as_feature(features: Sequence[ColumnSource], outcome: ColumnSource, what: str) -> None:
    """Refuse a feature that reads the one column which an outcome is made from."""
    if len(own := _read_by(outcome)) == 1 and any(own <= _read_by(each) for each in features):
        raise OptionError(
            f"The features include {own.pop()!r}, which is {what.replace('_', ' ')}. A feature "
            "must be known before the action is chosen: leave it out."
        )


def _read_by(source: ColumnSource) -> set[str]:
    return set(map(folded, _names_in(source)))


def _names_in(source: ColumnSource) -> list[str]:
    return [source] if isinstance(source, str) else source.meta.root_names()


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
    if batch_rows < 1:
        raise OptionError(f"batch_rows must be at least 1, not {batch_rows}.")
