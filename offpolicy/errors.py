"""The errors that bad input raises, and the phrases that their messages share."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from numbers import Real

from offpolicy.printing import printable
from offpolicy.urls import without_logins


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; the command exits with 2."""

    def __str__(self) -> str:
        return printable(without_logins(super().__str__()))


class FileError(InputError):
    """A file is missing, damaged, ambiguous or cannot be written where asked."""


class LogError(InputError):
    """A log breaks a rule of the log format."""


class PolicyError(InputError):
    """A policy is no probability distribution, or does not fit the log or the model."""


class ModelError(InputError):
    """A model is malformed, or has no finite solution."""


class OptionError(InputError):
    """An option is out of range, or contradicts another."""


def counted(number: int, noun: str) -> str:
    """'1 row', '2,000 rows'."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun[:-1]}ies" if noun.endswith("cy") else f"{number:,} {noun}s"


def listed(names: Iterable[object], most: int = 12) -> str:
    """Quoted names, cut short after `most`."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def described(row: Mapping[str, object]) -> str:
    """A key as 'state=3, action='left''."""
    return ", ".join(f"{name}={_spelled(value)}" for name, value in row.items())


def _spelled(value: object) -> str:
    if value is None:
        return "null"
    return repr(value[:80]) if isinstance(value, str) else str(value)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the near matches of `name`, or else everything that is known."""
    known = list(known)
    return near_matches(name, known) or f"Found: {listed(known)}."


def near_matches(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the near matches of `name`, or nothing."""
    by_folded = {option.casefold(): option for option in known}
    wanted = name.casefold()
    near = get_close_matches(wanted, by_folded, cutoff=0.7)
    near += [folded for folded in by_folded if wanted in folded and folded not in near]
    return f"Did you mean {listed((by_folded[folded] for folded in near), 4)}?" if near else ""


def require_choice(option: str, value: str, choices: Iterable[str]) -> None:
    """Refuse a value that is not one of the choices."""
    allowed = list(choices)
    if value not in allowed:
        raise OptionError(f"Unknown {option} {value!r}. Choose from {listed(allowed, 30)}.")


def require_unit_interval(option: str, value: float) -> None:
    """Refuse a value outside [0, 1], NaN included."""
    if not (isinstance(value, Real) and 0 <= value <= 1):
        raise OptionError(f"{option} must be between 0 and 1, not {_spelled(value)}.")
