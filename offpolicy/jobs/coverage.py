"""Checks that fail every gate: the feed has stopped, or the window leaves out most rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low

import numpy as np

from offpolicy.errors import counted
from offpolicy.jobs.survey import DAY, Survey
from offpolicy.logs.window import LATEST, Window

_WEEKEND_DAYS = 2
_TRICKLE = 1 / 100
_LEFT_OUT_WORTH_A_NOTE, _MOST_LEFT_OUT = 1 / 20, 1 / 2


@dataclass(frozen=True)
class Coverage:
    """How the rows fill a window.

    Attributes:
        newest: The last day with more than a trickle of rows.
        silent_days: How many of the window's days so far have followed it.
        has_stopped: Whether that is unusually many. A window with no end promises no rows.
        left_out: The share of the window's rows whose episodes started before it.
        leaves_out_most: Whether that is most of them, and the user did not ask for it.
    """

    newest: np.datetime64
    silent_days: int
    has_stopped: bool
    left_out: float
    leaves_out_most: bool

    @classmethod
    def of(cls, survey: Survey, window: Window, now: int, is_asked: bool) -> "Coverage":
        last = (min(window.before, now) - 1) // DAY
        # Rows from the future come from a wrong clock, and say nothing about the feed.
        past = {day: rows for day, rows in survey.rows_by_day.items() if day <= last}
        days = _busy_days(past or survey.rows_by_day)
        silent, length = max(0, last - days[-1]), last - window.since // DAY + 1
        is_unusual = silent > _usual_pause(days) or 2 * silent > max(0, length)
        left_out = survey.left_out / survey.rows_by_day.total()
        return cls(
            np.datetime64(days[-1], "D"),
            silent,
            is_unusual and window.before < LATEST,
            left_out,
            left_out > _MOST_LEFT_OUT and not is_asked,
        )

    def notes(self) -> Iterator[str]:
        if self.has_stopped:
            yield (
                f"The log stops on {self.newest}, {counted(self.silent_days, 'day')} short of the "
                "window's end. If that is expected, end the window earlier, or allow for it in a "
                "gate with newest_within_days."
            )
        if self.left_out >= _LEFT_OUT_WORTH_A_NOTE:
            advice = (
                ' If only new episodes are meant, write select = "started" under [window], or for '
                'the rows of all, select = "active". '
                "Otherwise start the window earlier."
            )
            yield (
                f"{self.left_out:.0%} of the window's rows are left out, since their episodes "
                f"started before it.{advice if self.leaves_out_most else ''}"
            )


def _usual_pause(days: Sequence[int]) -> int:
    """The days that a feed may be silent: a weekend, or its median pause if it has had several."""
    pauses = sorted(later - earlier - 1 for earlier, later in pairwise(days))
    return max(_WEEKEND_DAYS, median_low(pauses) if len(pauses) > 1 else 0)


def _busy_days(rows_by_day: Mapping[int, int]) -> list[int]:
    """The days with over 1% of the rows of a typical day, which is that of the median row."""
    sizes = np.array(list(rows_by_day.values()))
    usual = np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")
    return sorted(day for day, rows in rows_by_day.items() if rows > _TRICKLE * usual)
