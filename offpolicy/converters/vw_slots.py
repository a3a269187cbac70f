"""Vowpal Wabbit's text for events with several slots: conditional bandits (ccb) and slates."""

import polars as pl

from offpolicy.converters.converter import require, reward_of
from offpolicy.files.lines import NUMBER

_KIND, _PART, _WORDS = pl.col("kind"), pl.col("part"), pl.col("words")
_IS_SLOT, _IS_CCB = _PART == "slot", _KIND == "ccb"


def slots_of(path: str, lines: pl.DataFrame) -> pl.DataFrame:
    """A row for each slot, from lines that have an `event`, a `label` and a `state`.

    A conditional bandit's slot is `action:cost:probability`, perhaps with the actions that it
    allows. A slate's is `action:probability`, and its cost is on the shared line. The others'
    probabilities may follow, after commas. Actions count from 0, and in a slate within their slot.
    """
    words = pl.col("label").str.extract_all(r"\S+").list
    lines = lines.with_columns(
        kind=words.first(), part=words.get(1, null_on_oob=True), words=words.slice(2)
    )
    is_known = _KIND.is_in(["ccb", "slates"]) & _PART.is_in(["shared", "action", "slot"])
    require(path, lines, is_known, "this is no ccb or slates line, though the file's first one is")
    is_first = pl.col("event").is_first_distinct()
    require(
        path, lines, is_first == (_PART == "shared"), "an event must begin with its one shared line"
    )
    is_late = ~_IS_SLOT & _IS_SLOT.shift(fill_value=False) & ~is_first
    require(path, lines, ~is_late, "an action follows a slot")
    has_slots = _IS_SLOT.any().over("event")
    require(path, lines, has_slots, "the event has no slot")

    shared = lines.filter(is_first).select("event", "state", page_cost=_WORDS.list.first())
    own_slot = pl.when(~_IS_CCB).then(_WORDS.list.first().cast(pl.Int64, strict=False))
    offered = lines.filter(_PART == "action").group_by("event", own_slot.alias("own slot")).len()
    outcome = _WORDS.list.filter(pl.element().str.contains(":")).list.first()
    fields = outcome.str.split(",").list.first().str.split(":").list
    included = _WORDS.list.filter(~pl.element().str.contains(":")).list.first().str.split(",")
    slots = (
        lines.filter(_IS_SLOT)
        .select(NUMBER, "event", "kind", "words", step=pl.int_range(pl.len()).over("event"))
        .join(shared, "event", maintain_order="left")
        .with_columns(pl.when(~_IS_CCB).then("step").alias("own slot"))
        .join(offered, ["event", "own slot"], "left", nulls_equal=True, maintain_order="left")
        .with_columns(
            has_label=outcome.is_not_null() & (_IS_CCB | pl.col("page_cost").is_not_null()),
            is_well_formed=fields.len() == 2 + _IS_CCB.cast(pl.UInt32),
            index=fields.first().cast(pl.Int64, strict=False),
            cost=pl.when(_IS_CCB).then(fields.get(1, null_on_oob=True)).otherwise("page_cost"),
            propensity=fields.last().cast(pl.Float64, strict=False),
            included=included.cast(pl.List(pl.Int64), strict=False),
        )
    )
    require(path, slots, pl.col("is_well_formed").fill_null(True), "the slot's label is malformed")
    return slots.select(
        *(NUMBER, "event", "kind", "has_label", "step", "state"),
        (pl.col("index") + 1).alias("action"),
        reward_of(pl.col("cost").cast(pl.Float64, strict=False)),
        "propensity",
        n_actions=_choices(slots),
    )


def _choices(slots: pl.DataFrame) -> pl.Series:
    """How many actions each slot had. A conditional bandit shows none twice."""
    offered, step = pl.col("len").fill_null(0), pl.col("step")
    shown = (
        pl.col("index").implode().over("event", mapping_strategy="group_to_rows").list.head(step)
    )
    allowed = pl.col("included").fill_null(pl.int_ranges(offered))
    left = allowed.list.set_difference(shown).list.len()
    return slots.select(pl.when(_IS_CCB).then(left).otherwise(offered).cast(pl.Int64)).to_series()
