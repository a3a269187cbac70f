"""`${NAME}` in a job file. Any value may be a secret, so messages and outputs show the name."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

from offpolicy.errors import InputError

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)\})?", re.ASCII)
# A shorter value could be guessed, and hiding it would garble the words around it.
_SHORTEST_HIDDEN = 4


@dataclass(frozen=True, repr=False)
class Variables:
    """The environment variables that a job file has used."""

    values: dict[str, str] = field(default_factory=dict)

    def filled(self, entry: Any, mistakes: dict[str, str], place: str = "") -> Any:
        """The entry with each variable's value. What is wrong is added to `mistakes`, by place."""
        if isinstance(entry, dict):
            inner = f"{place}." if place else ""
            return {key: self.filled(own, mistakes, inner + key) for key, own in entry.items()}
        if isinstance(entry, list):
            return [self.filled(own, mistakes, f"{place}[{n}]") for n, own in enumerate(entry, 1)]

        def value(found: re.Match[str]) -> str:
            if (name := found[1]) and name in os.environ:
                return self.values.setdefault(name, os.environ[name])
            if name:
                mistakes[place] = f"The environment variable {name} is not set."
            elif found[0] == "${":
                mistakes[place] = "Write a variable as ${NAME}, and the plain signs ${ as $${."
            return "${"

        return _VARIABLE.sub(value, entry) if isinstance(entry, str) else entry

    def hidden(self, entry: Any) -> Any:
        """The entry with each variable's name in place of its value, in all its text."""
        if isinstance(entry, dict):
            return {key: self.hidden(own) for key, own in entry.items()}
        if isinstance(entry, list | tuple):
            return [self.hidden(own) for own in entry]
        if not (isinstance(entry, str) and (names := self._names)):
            return entry
        spellings = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.sub(spellings, lambda found: f"${{{names[found[0]]}}}", entry)

    @contextmanager
    def hidden_in_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # An `InputError` prints a URL in part, after which its value would not be found.
            told = str(error.args[0]) if isinstance(error, InputError) else str(error)
            if (message := self.hidden(told)) == told:
                raise
            is_plain = isinstance(error, InputError | OSError)
            kind = type(error) if is_plain else RuntimeError
            raise kind(message if is_plain else f"{type(error).__name__}: {message}") from None

    @cached_property
    def _names(self) -> dict[str, str]:
        """By each way in which a message may spell a value."""
        return {
            spelling: name
            for name, value in self.values.items()
            for spelling in (
                *(value, repr(value)[1:-1], unquote(value)),
                *(str(PurePath(value)), " ".join(value.split())),
            )
            if len(spelling) >= _SHORTEST_HIDDEN
        }


def has_variable(entry: Any) -> bool:
    return any(found[1] for found in _VARIABLE.finditer(repr(entry)))
