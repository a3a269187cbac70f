"""`Logs`: a log's parts, and which of its columns plays which role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import polars as pl

from offpolicy.arrays import Flags
from offpolicy.cache.entries import Cache
from offpolicy.errors import LogError, OptionError, suggestion
from offpolicy.files.names import find_column, folded
from offpolicy.files.tables import FilePath
from offpolicy.logs.batch import Batch
from offpolicy.logs.behavior import BehaviorSource
from offpolicy.logs.columns import Column, ColumnSource, column_expr, names_in
from offpolicy.logs.simulated import simulated_gamma
from offpolicy.logs.sources.parts import Part, Source
from offpolicy.logs.window import Window
from offpolicy.roles import ROLES, WHERE

END_FLAGS = ("terminated", "truncated")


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
        return episode + order + (self.present(*END_FLAGS) if self.episodes_from_flags else [])

    def episode_key(self) -> list[ColumnSource]:
        return [] if self.bandit else [column.source for column in self.columns("episode")]

    def condition(self) -> list[Column]:
        """The column that `where` gives, if there is one."""
        return [] if self.where is None else self.assign(WHERE, [self.where])

    def selecting_names(self) -> list[str]:
        """The names of the columns that tell each row's episode, and whether it is kept."""
        sources = [*self.episode_key(), *(column.source for column in self.condition())]
        return [name for source in sources for name in names_in(source)]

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


def how_to_name(role: str, name: str) -> str:
    """The advice for a log that lacks the column `name`, which was to play this role."""
    flag = ROLES[role].flag or f"--{role.replace('_', '-')}"
    if "," in name:
        return f"For several columns, repeat {flag}."
    return ROLES[role].how_to_name or f"Name the right column with {flag} ({role}=)."


def none_selected(logs: Logs, why: str = "is selected") -> LogError:
    where = "" if logs.where is None else f" where {logs.where.meta.output_name()}"
    split = " A side of a split is empty if there are too few episodes, or clusters such as users."
    fix = "Select more." + split * bool(logs.filters)
    return LogError(f"{logs.label}: none of its episodes{where} {why}. {fix}")
