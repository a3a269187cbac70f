"""Vowpal Wabbit's DSJSON, as Azure Personalizer logs it: one bandit event on each line."""

from collections.abc import Iterator

import polars as pl

from offpolicy.files.lines import LINE, NUMBER, decoding_json, scan_filled_lines
from offpolicy.logs.converters.converter import NO_LABEL, Converter, require, reward_of

_BATCH_LINES = 100_000
_EVENT = pl.Struct(
    {
        "_label_cost": pl.Float64,
        "_label_probability": pl.Float64,
        "_label_Action": pl.Int64,
        "_labelIndex": pl.Int64,
        "_skipLearn": pl.Boolean,
        "pdrop": pl.Float64,
        "a": pl.List(pl.Int64),
        "p": pl.List(pl.Float64),
        "EventId": pl.String,
        "Timestamp": pl.String,
        "_outcomes": pl.List(pl.Struct({"_label_cost": pl.Float64})),
        "_label_ca": pl.Struct({"cost": pl.Float64}),
    }
)


class DsJson(Converter):
    def read(self, path: str) -> Iterator[pl.DataFrame]:
        decoded = pl.col(LINE).str.json_decode(_EVENT)
        events = scan_filled_lines(path).with_columns(decoded).unnest(LINE)
        with decoding_json(path):
            for batch in events.collect_batches(chunk_size=_BATCH_LINES):
                yield self._convert(path, batch)

    def _convert(self, path: str, events: pl.DataFrame) -> pl.DataFrame:
        require(
            path,
            events,
            pl.all_horizontal(pl.col("_outcomes", "_label_ca").is_null()),
            "slates, conditional bandits and continuous actions cannot be converted",
        )
        learnt = events.filter(pl.col("_skipLearn").ne_missing(True))
        labelled = learnt.filter(pl.any_horizontal(pl.col("^_label.*$").is_not_null()))
        self.left_out["_skipLearn"] += events.height - learnt.height
        self.left_out[NO_LABEL] += learnt.height - labelled.height

        dropped = pl.col("pdrop").fill_null(0)
        require(path, labelled, dropped.is_between(0, 1, closed="left"), "pdrop is not in [0, 1)")
        action = pl.coalesce("_label_Action", pl.col("_labelIndex") + 1)
        propensity = pl.col("_label_probability")
        if labelled["_label_probability"].has_nulls():
            propensity = propensity.fill_null(_listed_probability(labelled, action))
        weight = [(1 / (1 - dropped)).alias("sample_weight")] if labelled["pdrop"].sum() else []
        rows = labelled.select(
            NUMBER,
            action.alias("action"),
            reward_of(pl.col("_label_cost")),
            propensity.alias("propensity"),
            pl.col("a").list.len().cast(pl.Int64).alias("n_actions"),
            *weight,
            event_id="EventId",
            timestamp="Timestamp",
        )
        return self.as_episodes(path, rows)


def _listed_probability(events: pl.DataFrame, action: pl.Expr) -> pl.Series:
    """`p` follows the order of `a`, which is a ranking."""
    offsets = (pl.col("a") - action).list.eval(pl.element().abs())
    rank = pl.when(offsets.list.min() == 0).then(offsets.list.arg_min())
    return events.select(pl.col("p").list.get(rank, null_on_oob=True)).to_series()
