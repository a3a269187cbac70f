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


class Converter(ABC):
    """Turns one file after another into rows of a standard log, and keeps the counts."""

    def __init__(self) -> None:
        self.episodes = 0
        self.left_out: Counter[str] = Counter()
        self.notes: set[str] = set()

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
        reward, propensity = pl.col("reward"), pl.col("propensity")
        require(path, events, pl.col("action").is_not_null(), "the action is not a whole number")
        require(path, events, reward.is_finite(), "the cost is missing or not a finite number")
        require(
            path,
            events,
            propensity.is_between(0, 1, closed="right"),
            "the probability is missing or not in (0, 1]",
        )
        first, self.episodes = self.episodes, self.episodes + events.height
        return events.select(
            pl.int_range(first, self.episodes).alias("episode"),
            pl.repeat(0, events.height, dtype=pl.Int64).alias("step"),
            pl.exclude(NUMBER),
        )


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
    """The negated cost; subtracting keeps a cost of 0 from becoming −0."""
    return (0.0 - cost).alias("reward")
