"""SQL text as a Polars expression, without the slips that Polars would read as something else."""

import re

import polars as pl

from offpolicy.errors import OptionError

_QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|--.*""")
_BARE_DATE = re.compile(r"(?<![\w.])(\d{4}([-/])\d\d?\2\d\d?|\d\d?([-/])\d\d?\3\d{4})(?![\w.])")
_TODAY = re.compile(r"\b(current_date|current_timestamp|localtimestamp|now\s*\()", re.IGNORECASE)
_ENDS_WITH_AS = re.compile(r"\bas\s+\S+\s*$", re.IGNORECASE)


def sql_expression(text: str, option: str) -> pl.Expr:
    """One column's expression, which may end in `AS name`."""
    expression = _parsed(text, option)
    if _has_alias(text) and not _ENDS_WITH_AS.search(_code(text)):
        raise OptionError(
            f"{option}: {text!r} goes on after its expression. Put an operator between its parts, "
            'AS before a name for it, or "double quotes" around a column\'s name with spaces.'
        )
    return expression


def sql_condition(text: str) -> pl.Expr:
    condition = _parsed(text, "where")
    if _has_alias(text):
        raise OptionError(
            f"where: {text!r} goes on after its condition. Join conditions with AND or OR."
        )
    return condition


def reads_the_clock(text: str) -> bool:
    """Whether it calls a function such as `now()`."""
    return bool(_TODAY.search(_code(text)))


def _parsed(text: str, option: str) -> pl.Expr:
    if date := _BARE_DATE.search(_code(text)):
        raise OptionError(
            f"{option}: in {text!r}, {date[0]} would be worked out as a number. Write a date in "
            "single quotes, as in '2025-01-31'."
        )
    try:
        return pl.sql_expr(text)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise OptionError(
            f"{option}: {text!r} is no SQL expression ({cause}). Write it as in a query, with "
            "'single quotes' around text and \"double quotes\" around unusual column names."
        ) from None


def _has_alias(text: str) -> bool:
    """Polars takes a last word that lacks its operator for a name, which cannot be in brackets."""
    try:
        pl.sql_expr(f"({text}\n)")
    except pl.exceptions.PolarsError:
        return True
    return False


def _code(text: str) -> str:
    """The text without its comments, and with nothing between its quotes."""
    return _QUOTED_OR_COMMENT.sub(lambda found: "" if found[0][0] == "-" else "''", text)
