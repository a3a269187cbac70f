"""The forms in which the behaviour policy may be given. The package `policy` interprets them."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

import polars as pl

from offpolicy.files.tables import TableSource


class _Policy(Protocol):
    table: pl.DataFrame


class _PolicyKind(Protocol):
    def bind(self, binding: Any) -> object: ...


class _Model(Protocol):
    def predict(self, features: Any, /) -> Any: ...


_Logger: TypeAlias = TableSource | _Policy | _PolicyKind | _Model | Callable[[pl.DataFrame], Any]
BehaviorSource: TypeAlias = _Logger | Mapping[Any, _Logger]
