"""Standard output and error, and progress bars for a terminal."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from offpolicy.printing import printable
from offpolicy.progress import reporting_to

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.5


def write(text: str, stream: TextIO) -> None:
    """A reader that has seen enough, such as `head`, changes nothing about the exit code."""
    try:
        print(text, end="", file=stream, flush=True)
    except BrokenPipeError:
        # Python must not flush to it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def warn(message: str) -> None:
    write(f"{printable(message)}\n", sys.stderr)


class _Bar:
    """A bar on standard error that appears only once the work has proved to be long."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._progress: Progress | None = None

    def update(self, task: str, done: int, total: int) -> None:
        if done == total:
            self.close()
        elif self._progress:
            self._progress.update(self._progress.task_ids[0], completed=done, total=total)
        elif time.monotonic() - self._began > _QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import Progress

            self._progress = Progress(console=Console(stderr=True), transient=True)
            self._progress.add_task(task, completed=done, total=total)
            self._progress.start()

    def close(self) -> None:
        if self._progress:
            self._progress.stop()
        self._progress = None


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the progress of work inside the block, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    bar = _Bar()
    try:
        with reporting_to(bar.update):
            yield
    finally:
        bar.close()
