"""`where`: the condition that keeps episodes, and the files that it spares reading."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import polars as pl

from offpolicy.errors import OptionError
from offpolicy.logs.columns import ColumnSource, reveals
from offpolicy.logs.fitting import fitted
from offpolicy.logs.log import Logs, none_selected
from offpolicy.logs.sources.bounds import Bounds
from offpolicy.logs.sql import sql_condition


def condition_of(
    where: str | pl.Expr | None, roles: Mapping[str, Sequence[ColumnSource]]
) -> pl.Expr | None:
    """`where` as an expression that is named after its own text."""
    if where is None:
        return None
    if not isinstance(where, str | pl.Expr):
        raise OptionError(f"where takes SQL text or an expression, not {type(where).__name__}.")
    condition = sql_condition(where) if isinstance(where, str) else where
    for role in ("action", "reward", "terminated"):
        if reveals(condition, roles.get(role, [role])[0]):
            raise OptionError(
                f"where reads the {role.replace('terminated', 'end flag')}, which a new policy "
                "would change, so the episodes that it keeps would be no fair sample. Select by "
                "what was known before the first action."
            )
    return condition.alias(" ".join(str(where).split()))


def narrowed(logs: Logs, where: pl.Expr) -> Logs:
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
