"""Vowpal Wabbit's text format for contextual bandits, with one line or several for an event."""

from collections.abc import Iterator

import polars as pl

from offpolicy.converters.converter import (
    NO_LABEL,
    Converter,
    require,
    require_text,
    reward_of,
)
from offpolicy.converters.vw_slots import slots_of
from offpolicy.files.lines import LINE, NUMBER, scan_lines

_BATCH_LINES = 200_000
_HEAD_LINES = 10_000
_TAG = r"(?:^|\s)'\S*\s*$|\s\S+$"
# Of several labels, the observed one is that with a probability other than 0.
_OBSERVED = r"[^\s:]+:[^\s:]*:[0.]*[^\s0.]\S*"
_BLANK, _SHARED, _SEEN = pl.col("blank"), pl.col("shared"), pl.col("seen")
_WORDS = pl.col("label").str.count_matches(r"\S+")
_N_LISTED = pl.when(_WORDS > 1).then(_WORDS)
# Under --cb_eval a label starts with the evaluated policy's action. A list of available actions
# after it repeats that action, and a single label after it is no list.
_N_DISTINCT = pl.when(_WORDS > 2).then(
    pl.col("label").str.replace_all(r":\S*", "").str.extract_all(r"\S+").list.n_unique()
)


class VwText(Converter):
    def read(self, path: str) -> Iterator[pl.DataFrame]:
        require_text(path)
        head = _parsed(scan_lines(path).head(_HEAD_LINES), _N_LISTED).collect()
        if head.filter(~_BLANK)["has_slots"].first():
            yield from self._read_slots(path)
            return
        multi_line = _is_multi_line(head)
        may_be_cb_eval = not multi_line and head.filter("has_cost")["starts_bare"].all()
        lines = _parsed(scan_lines(path), _N_DISTINCT if may_be_cb_eval else _N_LISTED)
        lines = lines.drop("starts_bare", "label")
        batches = lines.collect_batches(chunk_size=_BATCH_LINES)
        for batch in _whole_events(batches) if multi_line else batches:
            require(path, batch, pl.col("readable") | _BLANK, "this is no contextual bandit line")
            events = (_multi_line_events if multi_line else _single_line_events)(path, batch)
            yield self._convert(path, events)

    def _read_slots(self, path: str) -> Iterator[pl.DataFrame]:
        lines = _parsed(scan_lines(path), _N_LISTED).select(NUMBER, "blank", "label", "state")
        for batch in _whole_events(lines.collect_batches(chunk_size=_BATCH_LINES)):
            yield self.as_lists(path, slots_of(path, _blocks(batch)))

    def _convert(self, path: str, events: pl.DataFrame) -> pl.DataFrame:
        labelled = events.filter("has_cost")
        self.left_out[NO_LABEL] += events.height - labelled.height
        require(path, labelled, _SEEN > 0, "no label has a probability above 0")
        require(path, labelled, _SEEN == 1, "several labels of one event have a probability")
        reward = reward_of(pl.col("cost"))
        rows = labelled.select(NUMBER, "state", "action", reward, "propensity", "n_actions")
        return self.as_episodes(path, rows)


def _parsed(lines: pl.LazyFrame, n_actions: pl.Expr) -> pl.LazyFrame:
    """Each line's features and the parts of its observed label."""
    halves = pl.col(LINE).str.splitn("|", 2).struct.rename_fields(["label", "features"])
    label, features = pl.col("label"), pl.col("features")
    parts = pl.col("observed").list.first().str.splitn(":", 3).struct
    return (
        lines.with_columns(halves)
        .unnest(LINE)
        .with_columns(blank=features.is_null() & (label.str.strip_chars() == ""))
        .with_columns(label.str.strip_chars_start().str.replace(_TAG, ""))
        .with_columns(observed=label.str.extract_all(_OBSERVED))
        .select(
            NUMBER,
            _BLANK,
            label,
            has_slots=label.str.contains(r"^(ccb|slates)\s"),
            readable=features.is_not_null() & ~label.str.contains(r"^(ccb|slates|ca)\s"),
            shared=label.str.starts_with("shared"),
            has_cost=label.str.contains(":", literal=True),
            starts_bare=label.str.contains(r"^[^\s:]+\s"),
            seen=pl.col("observed").list.len(),
            state=features.str.strip_chars(),
            action=parts[0].cast(pl.Int64, strict=False),
            cost=parts[1].cast(pl.Float64, strict=False),
            propensity=parts[2].cast(pl.Float64, strict=False),
            n_actions=n_actions.cast(pl.Int64),
        )
    )


def _is_multi_line(head: pl.DataFrame) -> bool:
    """Whether the runs of lines between blank ones are events, with one label among several."""
    if head["shared"].any():
        return True
    if not head["blank"].any() and not (head["action"] == 0).any():
        return False
    runs = _blocks(head).group_by("event").agg(labels=(_SEEN > 0).sum(), lines=pl.len())
    return ((runs["labels"] == 1) & (runs["lines"] > 1)).sum() > (runs["labels"] > 1).sum()


def _blocks(lines: pl.DataFrame) -> pl.DataFrame:
    return lines.with_columns(event=_BLANK.cum_sum().set_sorted()).filter(~_BLANK)


def _whole_events(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The same lines, cut only at blank ones."""
    waiting: list[pl.DataFrame] = []
    for batch in batches:
        if blanks := batch["blank"].arg_true().tail(1).to_list():
            yield pl.concat([*waiting, batch[: blanks[0]]])
            waiting, batch = [], batch[blanks[0] :]
        waiting.append(batch)
    if waiting:
        yield pl.concat(waiting)


def _single_line_events(path: str, lines: pl.DataFrame) -> pl.DataFrame:
    require(path, lines, ~_SHARED, "a multi-line event follows single-line ones")
    return lines.filter(~_BLANK)


def _multi_line_events(path: str, lines: pl.DataFrame) -> pl.DataFrame:
    """The action is the labelled line's position, from 1, whatever number its label has."""
    numbered = _blocks(lines).with_columns(
        pl.when(_SHARED).then("state").alias("state"), offered=(~_SHARED).cast(pl.Int64)
    )
    is_second = _SHARED & (_SHARED.cum_sum().over("event") > 1)
    require(path, numbered, ~is_second, "no blank line ends the event before this shared line")
    position = pl.when(_SEEN > 0).then(pl.col("offered").cum_sum().over("event"))
    return (
        numbered.with_columns(action=position)
        .group_by("event", maintain_order=True)
        .agg(
            pl.col(NUMBER).first(),
            pl.col("has_cost").any(),
            _SEEN.sum(),
            pl.col("state", "action", "cost", "propensity").first(ignore_nulls=True),
            n_actions=pl.col("offered").sum(),
        )
    )
