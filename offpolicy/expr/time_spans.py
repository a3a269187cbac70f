"""The span of time that γ applies to, and time counted in such spans."""

import math
import re
from datetime import timedelta
from numbers import Real
from typing import TypeAlias

import polars as pl

from offpolicy.errors import OptionError

SpanSource: TypeAlias = str | timedelta | float
TimeSpan: TypeAlias = timedelta | float
"""A duration, for dates and times; or a number, for a time that is one too."""

_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_PART = r"(\d{1,9}(?:\.\d+)?)(us|ms|[smhdw])"


def time_span(given: SpanSource) -> TimeSpan:
    """The span that `gamma_per` names, as in "1d", "1h30m", a `timedelta` or 7."""
    span: object = given
    try:
        if isinstance(given, str) and re.fullmatch(f"({_PART})+", given):
            parts = re.findall(_PART, given)
            span = timedelta(seconds=sum(float(count) * _SECONDS[unit] for count, unit in parts))
        elif isinstance(given, str | Real) and not isinstance(given, bool):
            span = float(given)
    except (ValueError, OverflowError):
        span = None
    if isinstance(span, timedelta) and span > timedelta(0):
        return span
    if isinstance(span, float) and 0 < span < math.inf:
        return span
    raise OptionError(
        f"gamma_per takes a span above 0, not {given!r}: a duration in us, ms, s, m, h, d or w, "
        "such as '1d' or '30d' for a month, or a number if the time column holds numbers."
    )


def in_spans(elapsed: pl.Expr, span: TimeSpan) -> pl.Expr:
    """A difference of two times over the span. Polars refuses a span of the other kind."""
    if isinstance(span, timedelta):
        return elapsed.dt.total_seconds(fractional=True) / span.total_seconds()
    # A cast would read a duration as a number of its own unit; a power refuses it.
    return elapsed.pow(1).cast(pl.Float64) / span
