"""Checks that `values` and `learn` share."""

from collections.abc import Collection, Mapping, Sequence

from offpolicy.errors import OptionError, listed


def require_fitting(
    method: str, given: Mapping[str, object], users: Mapping[str, Collection[str]]
) -> None:
    """Refuse an option that the method would ignore. `users` has the methods of each option."""
    for option, value in given.items():
        if value is not None and value is not False and method not in users[option]:
            raise OptionError(
                f"The method {method!r} has no use for {option}. Leave it out, or choose from "
                f"{listed(users[option])}."
            )


def require_free_names(keys: Sequence[str], reserved: Collection[str]) -> None:
    """Refuse a state or action column whose name the result needs for another."""
    for position, name in enumerate(keys):
        if name in reserved or name in keys[:position]:
            raise OptionError(
                f"A state or action column is called {name!r}, which the result needs for another "
                "column. Rename it, or give it as an expression with an alias."
            )
