"""ReAgent's tables: what is logged, what its timeline step makes of that, and the dense form."""

from collections.abc import Iterator

import polars as pl

from offpolicy.converters.converter import Converter
from offpolicy.errors import LogError
from offpolicy.files.formats import format_of
from offpolicy.files.lines import LINE, decoding_json, scan_filled_lines
from offpolicy.files.storage import scan_options

_BATCH_ROWS = 100_000
_NEEDED = ("mdp_id", "sequence_number", "action", "reward")
_NUMBERS = {"sequence_number": pl.Int64, "reward": pl.Float64, "action_probability": pl.Float64}
# Lists in the dense form, and else maps, each of whose keys gets a column with this prefix.
_FEATURES = {
    "state_features": "obs",
    "next_state_features": "new_obs",
    "action": "action",
    "metrics": "metrics",
}


class ReAgent(Converter):
    def read(self, path: str) -> Iterator[pl.DataFrame]:
        for rows in filter(len, _batches(path)):
            for name in (name for name in _NEEDED if name not in rows):
                raise LogError(f"{path} has no column {name!r}, as ReAgent's do. Check --from.")
            if rows["reward"].dtype.is_nested() or ("step" in rows and (rows["step"] > 1).any()):
                raise LogError(
                    f"{path} was made with multi_steps, so each reward spans several steps. "
                    "Convert the table that it was made from."
                )
            rows = rows.cast({name: dtype for name, dtype in _NUMBERS.items() if name in rows})
            yield rows.select(*_structure(rows), *_features(rows), *_choices(rows))

    def finish(self, log: pl.LazyFrame) -> pl.LazyFrame:
        self.episodes = log.select(pl.col("episode").n_unique()).collect().item()
        if names := [name for name in ("available", "n_actions") if name in log.collect_schema()]:
            # Choices that are the same wherever they are told fill the gaps.
            known = log.select(names).drop_nulls().unique().head(2).collect()
            if known.height == 1:
                return log.with_columns(pl.lit(own).first() for own in known)
        return log


def _batches(path: str) -> Iterator[pl.DataFrame]:
    if format_of(path) == "parquet":
        table = pl.scan_parquet(path, hive_partitioning=False, **scan_options(path))
        yield from table.collect_batches(chunk_size=_BATCH_ROWS)
        return
    lines = scan_filled_lines(path)
    with decoding_json(path, lines):
        for batch in lines.collect_batches(chunk_size=_BATCH_ROWS):
            yield batch[LINE].str.json_decode(infer_schema_length=None).struct.unnest()


def _structure(rows: pl.DataFrame) -> Iterator[pl.Expr]:
    """ReAgent's own `step` is the n of n-step returns. Its ordinals count from 1."""
    yield pl.col("mdp_id").alias("episode")
    if "not_terminal" in rows:
        yield (pl.col("sequence_number") - 1).alias("step")
        yield (~pl.col("not_terminal").cast(pl.Boolean)).alias("terminated")
    elif "sequence_number_ordinal" in rows and "next_action" in rows:
        yield (pl.col("sequence_number_ordinal") - 1).alias("step")
        # The action after the last is an empty name, or an empty map.
        has_next = (own.cast(pl.String).fill_null("") != "" for own in _spread(rows, "next_action"))
        yield (~pl.any_horizontal(False, *has_next)).alias("terminated")
    else:
        yield pl.col("sequence_number").alias("time")


def _features(rows: pl.DataFrame) -> Iterator[pl.Expr]:
    for name, prefix in _FEATURES.items():
        if name in rows:
            yield from (own.name.prefix(prefix) for own in _spread(rows, name))


def _spread(rows: pl.DataFrame, name: str) -> list[pl.Expr]:
    """A column, or one for each key of a map, named by what is to follow the prefix."""
    column, dtype = pl.col(name), rows[name].dtype
    if isinstance(dtype, pl.Struct):
        return [column.struct.field(field.name).alias(f"_{field.name}") for field in dtype.fields]
    if isinstance(dtype, pl.Map):
        keys = rows[name].map.keys().explode().drop_nulls().unique().sort()
        return [column.map.get(pl.lit(key, keys.dtype)).alias(f"_{key}") for key in keys]
    if (presence := f"{name}_presence") in rows:
        # An absent feature is stored as 0.
        present = pl.col(presence).list.eval(pl.when(pl.element()).then(pl.lit(1, pl.Int8)))
        column = column * present
    return [column.alias("")]


def _choices(rows: pl.DataFrame) -> Iterator[pl.Expr]:
    yield pl.col("reward")
    if "action_probability" in rows:
        yield pl.col("action_probability").alias("propensity")
    if "possible_actions_mask" in rows:
        choices = pl.col("possible_actions_mask").cast(pl.List(pl.Boolean))
        number = choices.list.sum()
    elif isinstance(rows.schema.get("possible_actions"), pl.List):
        choices = pl.col("possible_actions")
        number = choices.list.len()
    else:
        return
    # ReAgent leaves the choices of a last step empty, though an action was taken there.
    yield pl.when(number > 0).then(number.cast(pl.Int64)).alias("n_actions")
    if not rows["action"].dtype.is_nested():
        yield pl.when(number > 0).then(choices).alias("available")
