"""A run's dates: the day that it runs as of, and the ends of its window."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Self

from offpolicy.errors import OptionError
from offpolicy.jobs.forms import column_of
from offpolicy.jobs.sections import Dates, Table
from offpolicy.jobs.spec import Job
from offpolicy.logs import ColumnSource, Logs
from offpolicy.logs.sql import reads_the_clock
from offpolicy.logs.window import EARLIEST, LATEST, Window
from offpolicy.roles import CLOCK

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


@dataclass(frozen=True)
class Period:
    """With `is_past`, `now` is the midnight in UTC that began a date which the user has named."""

    now: datetime
    is_past: bool
    since: datetime | None
    before: datetime | None

    @classmethod
    def of(cls, dates: Dates | None, started: datetime, as_of: date | str | None) -> Self:
        now = started if as_of is None else datetime.combine(_day(as_of), time(), UTC)
        if now > started:
            raise OptionError(
                f"--as-of {now.date()} has not begun in UTC. Give {started.date()} or earlier."
            )
        return cls(now, as_of is not None, *dates.bounds(now) if dates else (None, None))

    @property
    def as_of(self) -> date:
        return self.now.date()

    @staticmethod
    def clock(spec: Job, logs: Logs) -> ColumnSource:
        """The column that dates each row."""
        named = spec.window and spec.window.column
        column: ColumnSource = column_of(named, "date") if named else logs.sources("time")[0]
        return column

    def window(self, spec: Job, logs: Logs) -> Window | None:
        """The job's window, or else one that holds everything; None if the rows have no times."""
        if self.is_past and reads_the_clock(spec.where or ""):
            raise OptionError(
                "--as-of cannot move the current date that where reads. Select the dates under "
                "[window], as with days = 28."
            )
        dates = spec.window or Dates()
        is_pinned = isinstance(spec.logs, Table) and spec.logs.version is not None
        if not (spec.window or logs.has("time")):
            if self.is_past and not is_pinned:
                raise OptionError(
                    "--as-of must hide the rows from that date on. Name the column that dates "
                    'each row, as column = "NAME" under [window].'
                )
            return None
        return Window(
            logs.assign(CLOCK, [self.clock(spec, logs)])[0],
            since=microseconds(self.since, EARLIEST),
            before=microseconds(self.before, LATEST),
            unit=dates.unit,
            cuts=dates.select == "active",
            until=microseconds(self.now if self.is_past else None, LATEST),
        )

    def notes(self, cuts: bool) -> list[str]:
        ends = ("since", self.since), ("before", self.before)
        limits = " and ".join(f"{word} {when.isoformat()}" for word, when in ends if when)
        notes = [f"These are the episodes that started {limits}."] if limits else []
        if limits and cuts:
            notes = [
                f"These are each episode's rows {limits}. A value is what they would have earned, "
                "had the policy taken over from the logger at the first of them."
            ]
        return notes + [f"Rows dated {self.as_of} or later are hidden."] * self.is_past


def microseconds(moment: datetime | None, otherwise: int = LATEST) -> int:
    return otherwise if moment is None else (moment - _EPOCH) // _MICROSECOND


def moment_of(microseconds: int) -> datetime | None:
    """None for a time beyond the calendar, as from a wrong clock."""
    with suppress(OverflowError):
        return _EPOCH + microseconds * _MICROSECOND
    return None


def _day(given: date | str) -> date:
    with suppress(ValueError, TypeError):
        if (day := given if type(given) is date else date.fromisoformat(str(given))).year > 100:
            return day
    raise OptionError(f"--as-of takes a date such as 2025-01-31, not {str(given)!r}.")
