"""One error for all the columns that a log lacks, so that they can be mended in one go."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from offpolicy.errors import LogError, PolicyError, listed, near_matches, suggestion
from offpolicy.logs.columns import ColumnSource
from offpolicy.logs.log import Logs, how_to_name
from offpolicy.roles import WHERE

Need: TypeAlias = tuple[str, ColumnSource]
"""A role, and the column or expression that is to play it."""

_MOST_LISTED = 50


@contextmanager
def naming_all_missing(logs: Logs, needs: Callable[[], Iterable[Need]]) -> Iterator[None]:
    """If the work fails on a log that lacks several columns, name them all in its error.

    Those are the question's `needs`, and whatever was named to `scan_logs`. They are looked for
    only after a failure, since a column that the work never asks for may be absent.
    """
    try:
        yield
    except (LogError, PolicyError):
        missing: dict[str, tuple[str, ColumnSource]] = {}
        for role, source in (*_needs_of_log(logs), *needs()):
            for name in logs.lacking(source):
                missing.setdefault(name, (role, source))
        if len(missing) < 2:
            raise
        lines = [_line(logs, name, *need) for name, need in missing.items()][:_MOST_LISTED]
        head = f"{logs.label} lacks {len(missing):,} columns:"
        raise LogError("\n".join([head, *lines, f"It has {listed(logs.names, 30)}."])) from None


def lacked_by_some(files: Sequence[tuple[str, Sequence[str], Sequence[str]]]) -> LogError:
    """The error for files, each with the columns that it lacks and those that it has."""
    lines = [
        f"{file} has no column {name!r}, though other files of the log do. {suggestion(name, has)}"
        for file, lacks, has in files
        for name in lacks
    ]
    fix = "Add the columns, or leave out the files that lack them."
    return LogError("\n".join([*lines[:_MOST_LISTED], fix]))


def needs_of_roles(logs: Logs, *roles: str) -> list[Need]:
    """The columns that were named for these roles, or else those of the roles' own names."""
    return [(role, source) for role in roles for source in logs.sources(role)]


def _needs_of_log(logs: Logs) -> list[Need]:
    named = needs_of_roles(logs, *["episode"] * (not logs.bandit), *logs.roles)
    return named + ([] if logs.where is None else [(WHERE, logs.where)])


def _line(logs: Logs, name: str, role: str, source: ColumnSource) -> str:
    if not isinstance(source, str) and not source.meta.is_column():
        advice = f"The expression for {role} reads it."
    else:
        advice = how_to_name(role, name)
    return " ".join(
        filter(None, [f"- no column {name!r}.", near_matches(name, logs.names), advice])
    )
