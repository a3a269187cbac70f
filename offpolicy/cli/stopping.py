"""Ending soon after SIGTERM, with nothing half-written."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from threading import Thread
from typing import NoReturn

from offpolicy.files.leftovers import remove_leftovers

TERMINATED = 128 + signal.SIGTERM
_SECONDS_TO_UNWIND = 2


def stop_on_sigterm(at_the_last: Callable[[int], object] = lambda _: None) -> None:
    """Make SIGTERM unwind the program, or else end it if it is held up in compiled code.

    Only then is `at_the_last` called, with the exit code.
    """
    heard, told = socket.socketpair()
    told.setblocking(False)
    # Python's handler waits for the running call to return, but this is written to at once.
    signal.set_wakeup_fd(told.detach())
    signal.signal(signal.SIGTERM, _unwind)
    Thread(target=_end_by_force, args=[heard, at_the_last], daemon=True).start()


def _unwind(*_: object) -> NoReturn:
    # A second signal must not interrupt the cleaning up.
    signal.signal(signal.SIGTERM, lambda *_: None)
    sys.exit(TERMINATED)


def _end_by_force(heard: socket.socket, at_the_last: Callable[[int], object]) -> None:
    while signal.SIGTERM not in heard.recv(64):
        pass
    time.sleep(_SECONDS_TO_UNWIND)
    try:
        remove_leftovers()
        at_the_last(TERMINATED)
    finally:
        os._exit(TERMINATED)
