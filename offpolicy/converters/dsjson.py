"""Vowpal Wabbit's DSJSON, as Azure Personalizer logs it: one event on each line."""

from collections.abc import Iterator

import polars as pl

from offpolicy.converters.converter import (
    NO_LABEL,
    Converter,
    require,
    require_text,
    reward_of,
)
from offpolicy.files.lines import LINE, NUMBER, decoding_json, scan_filled_lines

_BATCH_LINES = 100_000
# Vowpal Wabbit skips lines that do not start with a brace. One with a label is a damaged event.
_IS_EVENT = pl.col(LINE).str.contains(r'^\s*\{|"_label')
_DROPPED = pl.col("pdrop").fill_null(0)
_COSTS = ("_label_cost", "_original_label_cost")
_SLOT = pl.Struct(
    {
        "_label_cost": pl.Float64,
        "_original_label_cost": pl.Float64,
        "_a": pl.List(pl.Int64),
        "_p": pl.List(pl.Float64),
    }
)
# A slot may give the chosen action and its probability without their lists.
_BARE_CHOICE = r'("_[ap]"\s*:\s*)(-?[0-9][0-9.eE+-]*)'
_EVENT = pl.Struct(
    {
        "_label_cost": pl.Float64,
        "_original_label_cost": pl.Float64,
        "_label_probability": pl.Float64,
        "_label_Action": pl.Int64,
        "_labelIndex": pl.Int64,
        "_skipLearn": pl.Boolean,
        "pdrop": pl.Float64,
        "a": pl.List(pl.Int64),
        "p": pl.List(pl.Float64),
        "EventId": pl.String,
        "Timestamp": pl.String,
        "_outcomes": pl.List(_SLOT),
        "_label_ca": pl.Struct({"cost": pl.Float64}),
    }
)


class DsJson(Converter):
    def __init__(self) -> None:
        super().__init__()
        self._is_apprentice = False

    def read(self, path: str) -> Iterator[pl.DataFrame]:
        require_text(path)
        lines = scan_filled_lines(path).with_columns(is_event=_IS_EVENT)
        slotted = pl.when(pl.col(LINE).str.contains('"_outcomes"', literal=True)).then(LINE)
        text = pl.coalesce(slotted.str.replace_all(_BARE_CHOICE, "${1}[${2}]"), LINE)
        decoded = pl.when("is_event").then(text).str.json_decode(_EVENT)
        events = lines.with_columns(decoded).unnest(LINE)
        with decoding_json(path, lines.filter("is_event")):
            for batch in events.collect_batches(chunk_size=_BATCH_LINES):
                self.left_out["checkpoint"] += (~batch["is_event"]).arg_true().len()
                learnt = self._learnt(path, batch.filter("is_event"))
                has_slots = pl.col("_outcomes").list.len().fill_null(0) > 0
                yield self._convert(path, learnt.filter(~has_slots))
                yield self._convert_slots(path, learnt.filter(has_slots))

    def finish(self, log: pl.LazyFrame) -> pl.LazyFrame:
        if "sample_weight" in log.collect_schema():
            log = log.with_columns(pl.col("sample_weight").fill_null(1.0))
        if not self._is_apprentice:
            return log
        self.notes.add(
            "The source was logged in apprentice mode, so the reward is the real outcome, from "
            "`_original_label_cost`. It was earned by the baseline action and not by the logged "
            "one, so the log has no propensities. To evaluate other policies, convert only events "
            "from online mode."
        )
        return log.drop("propensity")

    def _learnt(self, path: str, events: pl.DataFrame) -> pl.DataFrame:
        require(
            path, events, pl.col("_label_ca").is_null(), "continuous actions cannot be converted"
        )
        learnt = events.filter(pl.col("_skipLearn").ne_missing(True))
        self.left_out["_skipLearn"] += events.height - learnt.height
        return learnt

    def _reward(self, labelled: pl.DataFrame) -> pl.Expr:
        """Of the real cost, which differs from the label's only in apprentice mode."""
        cost = pl.coalesce("_original_label_cost", "_label_cost")
        is_imitation = ~cost.is_close(pl.col("_label_cost"), rel_tol=1e-6)
        self._is_apprentice |= labelled.select(is_imitation.any()).item()
        return reward_of(cost)

    def _convert_slots(self, path: str, events: pl.DataFrame) -> pl.DataFrame:
        """A conditional bandit has a cost in each slot, and a slate one for the whole event."""
        slot, outcomes = pl.col("_outcomes").struct, pl.col("_outcomes").list
        slots = events.with_columns(step=pl.int_ranges(outcomes.len())).explode("_outcomes", "step")
        is_ccb = slot["_label_cost"].is_not_null().any().over(NUMBER)
        slots = slots.with_columns(
            *(pl.when(is_ccb).then(slot[name]).otherwise(name).alias(name) for name in _COSTS),
            kind=pl.when(is_ccb).then(pl.lit("ccb")).otherwise(pl.lit("slates")),
        )
        chances = slot["_p"].list
        is_complete = chances.sum().is_close(1, abs_tol=1e-3)
        rows = slots.select(
            *(NUMBER, "kind", "step", pl.col(NUMBER).alias("event")),
            pl.col("_label_cost").is_not_null().alias("has_label"),
            (slot["_a"].list.first() + 1).alias("action"),
            self._reward(slots),
            chances.first().alias("propensity"),
            pl.when(is_complete).then(chances.len().cast(pl.Int64)).alias("n_actions"),
            *_other_columns(path, slots),
        )
        return self.as_lists(path, rows)

    def _convert(self, path: str, learnt: pl.DataFrame) -> pl.DataFrame:
        labelled = learnt.filter(pl.any_horizontal(pl.col("^_label.*$").is_not_null()))
        self.left_out[NO_LABEL] += learnt.height - labelled.height
        index = pl.col("_labelIndex")
        action = pl.coalesce(pl.when(index >= 0).then(index + 1), "_label_Action")
        propensity = pl.col("_label_probability")
        if labelled["_label_probability"].has_nulls() or labelled["pdrop"].sum():
            listed = pl.lit(_listed_probability(labelled, action))
            # The binary joiner folds the chance of being kept into the label's probability.
            is_folded = propensity.is_close(listed * (1 - _DROPPED), rel_tol=1e-4) & (_DROPPED > 0)
            propensity = (
                pl.when(is_folded | propensity.is_null()).then(listed).otherwise(propensity)
            )
        rows = labelled.select(
            NUMBER,
            action.alias("action"),
            self._reward(labelled),
            propensity.alias("propensity"),
            pl.col("a").list.len().cast(pl.Int64).alias("n_actions"),
            *_other_columns(path, labelled),
        )
        return self.as_episodes(path, rows)


def _other_columns(path: str, events: pl.DataFrame) -> list[pl.Expr]:
    require(path, events, _DROPPED.is_between(0, 1, closed="left"), "pdrop is not in [0, 1)")
    weight = [(1 / (1 - _DROPPED)).alias("sample_weight")] if events["pdrop"].sum() else []
    return [*weight, pl.col("EventId").alias("event_id"), pl.col("Timestamp").alias("timestamp")]


def _listed_probability(events: pl.DataFrame, action: pl.Expr) -> pl.Series:
    """`p` follows the order of `a`, which is a ranking."""
    offsets = (pl.col("a") - action).list.eval(pl.element().abs())
    rank = pl.when(offsets.list.min() == 0).then(offsets.list.arg_min())
    return events.select(pl.col("p").list.get(rank, null_on_oob=True)).to_series()
