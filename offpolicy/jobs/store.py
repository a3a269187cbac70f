"""Where a job keeps what outlasts a run: its results, its history and its cache.

A set is all the files that one run publishes: its tables, history, manifest and report.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Protocol

from offpolicy.cache.entries import digest

RUNS, HISTORY, MANIFEST = "runs", "history.parquet", "manifest.json"
FORMAT = 1
"""Rises when a published column or key is removed or changes its meaning, not when one is added."""
FORMAT_KEY = "offpolicy.format"
RUN_NAME = "%Y-%m-%dT%H%M%S.%fZ"
"""A run is named by its start, in a form that sorts by time and suits any file system."""
is_run = re.compile(r"\d{4}-\d\d-\d\dT\d{6}\.\d{6}Z").fullmatch


class Store(Protocol):
    """A job's `out`. It holds each set under `RUNS`/run, and a copy of the whole history.

    It may be shared with the user's files, so nothing is replaced or deleted that does not prove
    to be a job's. All but `require_apart` and `identity` is used inside `claimed`.
    """

    @property
    def identity(self) -> str:
        """Its path or URL, in a form that no other store has."""

    def require_apart(self, sources: Iterable[str]) -> None:
        """Refuse a file, folder or glob of inputs that would find what is published here."""

    def claimed(self) -> AbstractContextManager[None]:
        """Of two runs inside this block at once, one at most publishes.

        The other gets a `BlockingIOError`, here or from `publish`. A killed run leaves no claim.
        """

    def scratch(self, parent: str | None) -> AbstractContextManager[Path]:
        """An empty local folder for this run alone, in `parent` if that is given."""

    def runs(self) -> list[str]:
        """The runs that have a set, oldest first."""

    def latest(self) -> str | None:
        """The run that readers are led to, even if its set has been lost."""

    def histories(self) -> tuple[str | None, str]:
        """Two files below `out`, one of which has the whole history: a set's, and the copy."""

    def read(self, name: str) -> bytes | None:
        """The file of that name below `out`, if there is one."""

    def publish(self, run: str, files: Mapping[str, bytes], is_latest: bool) -> None:
        """Add these files as a set, and to the history, in one step."""

    def tidy(self, runs: Iterable[str]) -> None:
        """Delete these runs' sets, except any with a file that its manifest lacks, and leftovers.

        If this is cut short, the next run makes up for it.
        """


def own_place(store: Store, purpose: str, parent: str | None) -> str:
    """A folder for one job alone: in its store, or else in a `parent` that jobs may share."""
    mark = f"-{digest(store.identity)[:16]}" if parent else ""
    return f"{parent or store.identity}/.offpolicy-{purpose}{mark}"


def listed_files(manifest: bytes | None, run: str) -> set[str]:
    """The files of a set by its manifest; none if that is not this run's."""
    with suppress(ValueError, LookupError, TypeError):
        facts = json.loads(manifest or b"")
        return {MANIFEST, *facts["files"]} if facts["run"] == run else set()
    return set()
