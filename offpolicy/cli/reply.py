"""How a command tells programs of its end: an error as JSON, and a job's line for a monitor."""

import json
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import PurePath

from offpolicy.cli.terminal import warn, write
from offpolicy.files.credentials import without_secrets
from offpolicy.urls import shown_path

FAULT, BAD_INPUT, GATE_FAILED, INTERRUPTED = 1, 2, 3, 130
_STATUS = {0: "passed", FAULT: "fault", BAD_INPUT: "bad_input", GATE_FAILED: "gate_failed"}
_FACTS: dict[str, object] = {}


def log_facts(**facts: object) -> None:
    """Add to the line that the command logs at its end. One that adds nothing logs none."""
    _FACTS.update(facts)


class Reply:
    """Reports a command's end. It finds `--format` itself, since the parser may have failed."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments, self._began = arguments, time.monotonic()
        words = [part for word in arguments for part in word.split("=", 1)]
        self._format = dict(pairwise(words)).get("--format", "table")

    def failed(self, error: BaseException, code: int) -> int:
        message = str(error) or type(error).__name__
        # A password may hold spaces and quotes, so only the argument tells where its URL ends.
        for typed in self._arguments:
            for url in (typed, str(PurePath(typed)), typed.partition("=")[2]):
                message = message.replace(url, shown_path(url))
        told = {"type": type(error).__name__, "message": without_secrets(message)}
        warn(f"Error: {told['message']}")
        if self._format == "json":
            write(json.dumps({"error": told, "exit_code": code}) + "\n", sys.stdout)
        return self.ended(code, error=told)

    def ended(self, code: int, **more: object) -> int:
        facts = _FACTS.copy()
        _FACTS.clear()
        if facts:
            line = {
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "status": _STATUS.get(code, "stopped"),
                "exit_code": code,
                "seconds": round(time.monotonic() - self._began, 3),
            }
            # cron mails whatever goes to standard error, but JSON and CSV must stand alone.
            stream = sys.stdout if self._format == "table" else sys.stderr
            write(json.dumps(line | facts | more) + "\n", stream)
        return code
