"""First visits among rows that are in order."""

import polars as pl


def first_visit_in_order(key: pl.Series, episode: pl.Series) -> pl.Series:
    """`first_visit` for rows sorted by key, episode and step, which need no hashing."""
    is_new = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))
    query = pl.DataFrame({"key": key, "episode": episode}).lazy().select(is_new)
    return query.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none()).to_series()
