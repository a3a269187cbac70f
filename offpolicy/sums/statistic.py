"""Statistics: functions of a batch whose values merge, and their values over a whole log.

@statistic
def total_reward(rows: Rows, metric: Metric) -> Total: ...

wanted = total_reward(metric)     # a key, which is equal for all who ask for the same
sums[wanted]                      # the Total over the log
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import polars as pl

from offpolicy.arrays import Ints
from offpolicy.errors import OptionError
from offpolicy.keys import KeyIndex
from offpolicy.sums.rows import Metric, Rows
from offpolicy.sums.totals import bucket_count

Value = TypeVar("Value", covariant=True)
Found = TypeVar("Found")
Arguments = ParamSpec("Arguments")

MOST_SEGMENTS = 20_000
MOST_CELLS = 2_000_000
"""The limit on segments × steps × policies, each of which keeps sums in several buckets."""


@dataclass(frozen=True)
class Statistic(Generic[Value]):
    """A function of a batch, with its arguments.

    Its value has `merge`, or is a tuple of values that do. Unless the statistic is `pooled` over
    the segments, the value also has `placed`, which gives the same sums among more segments.
    """

    declared: Any
    arguments: tuple[Hashable, ...]
    pooled: bool

    def of(self, rows: Rows) -> Value:
        value: Value = self.declared.__wrapped__(rows, *self.arguments)
        return value

    @property
    def facts(self) -> object:
        return self.declared.__module__, self.declared.__name__, self.arguments


def statistic(
    function: Callable[Concatenate[Rows, Arguments], Found], pooled: bool = False
) -> Callable[Arguments, Statistic[Found]]:
    """Declares a function of rows and hashable arguments, whose value is by segment."""

    @wraps(function)
    def declared(*arguments: Any) -> Statistic[Found]:
        return Statistic(declared, arguments, pooled)

    return declared  # type: ignore[return-value]


def pooled_statistic(
    function: Callable[Concatenate[Rows, Arguments], Found],
) -> Callable[Arguments, Statistic[Found]]:
    """Declares one whose value is for all segments together."""
    return statistic(function, pooled=True)


@dataclass(frozen=True)
class Summary:
    """The values of a list of statistics on some episodes, as plain data that a cache can keep.

    Attributes:
        segments: One row of `by` values for each segment, sorted; no columns without `by`.
        longest: The steps of the longest episode.
        policies: How many policies share the memory.
    """

    segments: pl.DataFrame
    longest: int
    policies: int
    by_segment: tuple[Any, ...]
    pooled: tuple[Any, ...]

    @classmethod
    def of(cls, rows: Rows, statistics: Sequence[Statistic[Any]], policies: int) -> "Summary":
        values = [(wanted.pooled, wanted.of(rows)) for wanted in statistics]
        kinds = (tuple(v for pooled, v in values if pooled == kind) for kind in (False, True))
        return cls(rows.segments, rows.episodes.longest, policies, *kinds)

    def merge(self, other: "Summary") -> "Summary":
        segments, longest = self.segments, max(self.longest, other.longest)
        if not segments.equals(other.segments):
            segments = KeyIndex.of(pl.concat([segments, other.segments])).keys
        buckets = buckets_for(segments.height, longest, self.policies)
        by_segment = _merged(*(part._among(segments, buckets) for part in (self, other)))
        pooled = _merged(self.pooled, other.pooled)
        return replace(
            self, segments=segments, longest=longest, by_segment=by_segment, pooled=pooled
        )

    def _among(self, segments: pl.DataFrame, buckets: int) -> Any:
        own = buckets_for(self.segments.height, self.longest, self.policies)
        if (segments.height, buckets) == (self.segments.height, own):
            return self.by_segment
        positions = segment_codes(self.segments, segments, max(1, self.segments.height))
        return _placed(self.by_segment, positions, max(1, segments.height), buckets)


@dataclass(frozen=True, eq=False)
class Sums:
    """The values of statistics over a whole log. One that nobody asked for is an error."""

    segments: pl.DataFrame
    horizon: int
    values: Mapping[Statistic[Any], Any]

    @classmethod
    def of(cls, statistics: Sequence[Statistic[Any]], summary: Summary) -> "Sums":
        keys = sorted(statistics, key=lambda wanted: wanted.pooled)
        values = dict(zip(keys, summary.by_segment + summary.pooled, strict=True))
        return cls(summary.segments, summary.longest, values)

    def __getitem__(self, wanted: Statistic[Found]) -> Found:
        if wanted not in self.values:
            raise KeyError(f"{wanted.facts} was not among the statistics that were declared.")
        value: Found = self.values[wanted]
        return value

    def __contains__(self, wanted: Statistic[Any]) -> bool:
        return wanted in self.values

    def __or__(self, other: "Sums") -> "Sums":
        both = replace(self, values={**self.values, **other.values})
        both.memo.update(self.memo)
        return both

    def without(self, statistics: Iterable[Statistic[Any]]) -> "Sums":
        """The rest, for when these have served and their arguments are large."""
        spent = set(statistics)
        rest = replace(self, values={k: v for k, v in self.values.items() if k not in spent})
        rest.memo.update(self.memo)
        return rest

    def __len__(self) -> int:
        """The number of segments."""
        return max(1, self.segments.height)

    @cached_property
    def memo(self) -> dict[Hashable, Any]:
        return {}


def derived(
    function: Callable[Concatenate[Sums, Arguments], Found],
) -> Callable[Concatenate[Sums, Arguments], Found]:
    """Keeps what a function makes of the sums, for whoever asks with the same arguments."""

    @wraps(function)
    def remembered(sums: Sums, *arguments: Any) -> Any:
        if (key := (function, arguments)) not in sums.memo:
            sums.memo[key] = function(sums, *arguments)  # type: ignore[call-arg]
        return sums.memo[key]

    return remembered  # type: ignore[return-value]


@dataclass(frozen=True)
class Case:
    """One policy under one metric, and what it is evaluated with.

    Attributes:
        policies: All that are compared, the logger first.
        modelled: Those of them that have a fitted predictor.
        one_step: Whether every episode is known to have one step.
        steps: About how many rows the log has.
        controlled: Whether the mean weight serves as a control variate, beside a model on features.
    """

    policy: str
    metric: Metric
    policies: tuple[str, ...]
    modelled: tuple[str, ...]
    gamma: float
    one_step: bool
    clustered: bool
    steps: int
    controlled: bool = False

    @property
    def position(self) -> int:
        """The policy's place among the ratios that all policies share."""
        return self.policies.index(self.policy)

    @property
    def logged(self) -> "Case":
        return replace(self, policy=self.policies[0])


def buckets_for(segments: int, steps: int, policies: int) -> int:
    """The number of buckets for sums of this size. Those that would not fit are refused."""
    if segments > MOST_SEGMENTS:
        raise OptionError(
            f"--by gives more than {MOST_SEGMENTS:,} segments. Choose columns with fewer values, "
            "or bin them. For users with many episodes, use --cluster."
        )
    segments, shown = max(1, segments), max(1, policies)
    if segments * (steps + policies) * shown > MOST_CELLS:
        raise OptionError(
            f"At least {segments:,} segments × {steps:,} steps × {shown} policies is past the "
            f"limit of {MOST_CELLS:,}. Evaluate fewer segments or policies at a time, and check "
            "that the episode column tells episodes apart."
        )
    return bucket_count(segments * steps, shown)


def segment_codes(rows: pl.DataFrame, segments: pl.DataFrame, height: int | None = None) -> Ints:
    """Each row's position among the segments, in which null is a value like any other."""
    if not any(column.has_nulls() for column in segments):
        return KeyIndex(segments).codes(rows, height)
    numbered = segments.with_row_index("\0code")
    joined = rows.join(numbered, on=rows.columns, nulls_equal=True, maintain_order="left")
    return joined["\0code"].cast(pl.Int64).to_numpy()


def _merged(one: Any, other: Any) -> Any:
    if isinstance(one, tuple):
        return tuple(_merged(*both) for both in zip(one, other, strict=True))
    return one.merge(other)


def _placed(value: Any, positions: Ints, segments: int, buckets: int) -> Any:
    if isinstance(value, tuple):
        return tuple(_placed(part, positions, segments, buckets) for part in value)
    return value.placed(positions, segments, buckets)
