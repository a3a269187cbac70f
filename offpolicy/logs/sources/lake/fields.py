"""Finding a table's columns in a file that was written under an earlier schema."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from offpolicy.logs.columns import column_expr

_FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True)
class Field:
    """A column of a table, or a field within one.

    Attributes:
        id: The number under which files hold it, if the table goes by numbers.
        stored_names: What it is called in files that have no such numbers.
        default: Its value in files from before it was added.
        children: The fields of a struct, the item of a list, or the key and value of a map.
    """

    name: str
    dtype: pl.DataType
    id: int | None
    stored_names: tuple[str, ...]
    default: Any
    children: tuple["Field", ...]

    def among(self, stored: Sequence[Any]) -> Any | None:
        """The Arrow field of a file that holds this one."""
        numbered = {
            int(f.metadata[_FIELD_ID]): f for f in stored if _FIELD_ID in (f.metadata or {})
        }
        if numbered and self.id is not None:
            return numbered.get(self.id)
        named = {f.name.lower(): f for f in stored} | {f.name: f for f in stored}
        spellings = [*self.stored_names, *map(str.lower, self.stored_names)]
        return next((named[name] for name in spellings if name in named), None)


def table_columns(
    fields: Sequence[Field], stored: Sequence[Any], partitions: Mapping[str, pl.Expr]
) -> Iterator[pl.Expr]:
    """The table's columns from a file's. `partitions` are those that the table records."""
    for field in fields:
        if field.name in partitions:
            value = partitions[field.name]
        elif (own := field.among(stored)) is None:
            value = pl.repeat(field.default, pl.len(), dtype=field.dtype)
        else:
            value = _converted(column_expr(own.name), own, field)
        yield value.alias(field.name)


def _converted(value: pl.Expr, stored: Any, field: Field) -> pl.Expr:
    inner = children_of(stored)
    if isinstance(field.dtype, pl.Struct):
        members = [
            (
                pl.lit(child.default, child.dtype)
                if (own := child.among(inner)) is None
                else _converted(value.struct.field(own.name), own, child)
            ).alias(child.name)
            for child in field.children
        ]
        return pl.when(value.is_not_null()).then(pl.struct(members))
    if isinstance(field.dtype, pl.List) and field.children[0].children:
        return value.list.eval(_converted(pl.element(), inner[0], field.children[0]))
    if isinstance(field.dtype, pl.Map) and any(child.children for child in field.children):
        pair = zip(("key", "value"), inner, field.children, strict=True)
        entry = [_converted(pl.element().struct.field(n), *both).alias(n) for n, *both in pair]
        value = value.map.entries().list.eval(pl.struct(entry))
    return value.cast(field.dtype)


def children_of(arrow_field: Any) -> list[Any]:
    kind = getattr(arrow_field.type, "storage_type", arrow_field.type)
    if hasattr(kind, "item_field"):
        return [kind.key_field, kind.item_field]
    return [kind.field(index) for index in range(kind.num_fields)]
