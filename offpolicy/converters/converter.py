"""What the readers of all outside formats share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence

import polars as pl

from offpolicy.errors import FileError, LogError
from offpolicy.files.formats import known_format
from offpolicy.files.lines import NUMBER

NO_LABEL = "no label"
DENSITIES = "Actions are continuous, so propensities are densities: use --density."
_SLATE_NOTES = {
    "ccb": "Each episode is a list with a reward for each slot: evaluate it with --slate cascade.",
    "slates": "Each episode is a slate, with its one reward in the first row: evaluate it with "
    "--slate additive.",
}


class Converter(ABC):
    """Turns one file after another into rows of a standard log, and keeps the counts."""

    def __init__(self) -> None:
        self.episodes = 0
        self.left_out: Counter[str] = Counter()
        self.notes: set[str] = set()
        self._kind = ""

    def files(self, found: Sequence[str]) -> Sequence[str]:
        """Those to read, given all the files that the source names."""
        return found

    @abstractmethod
    def read(self, path: str) -> Iterator[pl.DataFrame]:
        """The file's rows, in frames of bounded size."""

    def finish(self, log: pl.LazyFrame) -> pl.LazyFrame:
        """The rows of all files, with what only the whole source can settle."""
        return log

    def as_episodes(self, path: str, events: pl.DataFrame) -> pl.DataFrame:
        """Checked bandit events, each as an episode of one step."""
        events = events.with_columns(step=pl.lit(0, pl.Int64), kind=pl.lit("bandit"))
        return self._numbered_events(path, events)

    def as_lists(self, path: str, slots: pl.DataFrame) -> pl.DataFrame:
        """Checked slots, as an episode for each `event` whose slots all have a label."""
        labels = slots.group_by("event").agg(some=pl.any("has_label"), all=pl.all("has_label"))
        self.left_out[NO_LABEL] += (~labels["some"]).arg_true().len()
        self.left_out["a slot without a label"] += (labels["some"] ^ labels["all"]).arg_true().len()
        is_repeat = (pl.col("kind") == "slates") & (pl.col("step") > 0)
        slots = slots.filter(pl.all("has_label").over("event")).with_columns(
            reward=pl.when(is_repeat).then(0.0).otherwise("reward")
        )
        return self._numbered_events(path, slots.drop("event", "has_label"))

    def _numbered_events(self, path: str, rows: pl.DataFrame) -> pl.DataFrame:
        if rows.is_empty():
            return rows
        reward, propensity = pl.col("reward"), pl.col("propensity")
        self._kind = self._kind or rows["kind"][0]
        if others := rows.filter(pl.col("kind") != self._kind).head(1).rows(named=True):
            raise LogError(
                f"{path}, line {others[0][NUMBER]}: a {others[0]['kind']} event follows "
                f"{self._kind} events. Convert each kind by itself."
            )
        self.notes.update(note for kind, note in _SLATE_NOTES.items() if kind == self._kind)
        require(path, rows, pl.col("action").is_not_null(), "the action is not a whole number")
        require(path, rows, reward.is_finite(), "the cost is missing or not a finite number")
        require(
            path,
            rows,
            propensity.is_between(0, 1, closed="right"),
            "the probability is missing or not in (0, 1]",
        )
        episode = (rows["step"] == 0).cast(pl.Int64).cum_sum() + (self.episodes - 1)
        self.episodes = episode[-1] + 1
        return rows.select(episode.alias("episode"), "step", pl.exclude(NUMBER, "step", "kind"))


def require_text(path: str) -> None:
    if known_format(path) in ("parquet", "ipc"):
        raise FileError(f"{path} is a table already. Name its columns in `evaluate` instead.")


def require(path: str, rows: pl.DataFrame, holds: pl.Expr, fault: str) -> None:
    """Refuse the file at the first row where `holds` is false or null."""
    broken = rows.select(pl.col(NUMBER).filter(~holds.fill_null(False)).first()).item()
    if broken is not None:
        raise refusal(path, broken, fault)


def refusal(path: str, line: int, fault: str) -> LogError:
    return LogError(f"{path}, line {line}: {fault}. Correct or remove the event, or check --from.")


def reward_of(cost: pl.Expr) -> pl.Expr:
    """The negated cost, in which 0 does not become −0."""
    return pl.when(cost == 0).then(0.0).otherwise(-cost).alias("reward")
