"""What a log may be told of its logger. It only carries that; `policy` binds it to the log."""

from typing import Any, Protocol, TypeAlias

import polars as pl

from offpolicy.files.tables import TableSource


class _Policy(Protocol):
    table: pl.DataFrame


class _PolicyKind(Protocol):
    def bind(self, binding: Any) -> object: ...


BehaviorSource: TypeAlias = TableSource | _Policy | _PolicyKind
