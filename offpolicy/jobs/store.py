"""Where a job keeps what outlasts a run: its sets of results, its history and its cache."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal, Protocol

RUNS, HISTORY, MANIFEST = "runs", "history.parquet", "manifest.json"
HISTORY_COPY = ".offpolicy-history"
RUN_NAME = "%Y-%m-%dT%H%M%S.%fZ"
"""A run is named by its start, in a form that sorts by time and suits any file system."""


class Store(Protocol):
    """A job's `out`. It holds each set under `RUNS`/run, and the newest history as `HISTORY_COPY`.

    It may be shared with the user's files, so nothing is replaced or deleted that does not prove
    to be a job's. All but `require_apart` is called inside `locked`.
    """

    def require_apart(self, sources: Iterable[str]) -> None:
        """Refuse a file, folder or glob of inputs that would find what is published here."""

    def locked(self) -> AbstractContextManager[None]:
        """Have the store to oneself, or raise `BlockingIOError`. A killed run leaves no lock."""

    def private(
        self, purpose: Literal["cache", "scratch"], parent: str | None
    ) -> AbstractContextManager[Path]:
        """A local folder of this job's alone, in `parent` if given. Its files last between runs."""

    def runs(self) -> list[str]:
        """The runs that have a set, oldest first."""

    def latest(self) -> str | None:
        """The run that was published last, even if its set has been lost."""

    def read(self, name: str) -> bytes | None:
        """The file of that name below `out`, if there is one."""

    def publish(self, run: str, files: Mapping[str, bytes]) -> None:
        """Make these files the latest set in one step, and then copy its history."""

    def prune(self, runs: Iterable[str]) -> None:
        """Delete the sets of these runs, except any that holds a file which its manifest lacks."""
