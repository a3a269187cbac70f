"""The commands, and the exit codes that their failures map to."""

import gc
import re
import sys
from collections.abc import Sequence
from io import TextIOWrapper
from pathlib import PurePath
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from offpolicy.cli.stopping import stop_on_sigterm
from offpolicy.cli.terminal import showing_progress, warn
from offpolicy.errors import InputError
from offpolicy.files.storage import without_secrets
from offpolicy.urls import shown_path
from offpolicy.version import __version__

FAULT, BAD_INPUT, INTERRUPTED = 1, 2, 130
_IS_VALUE = re.compile(r"-?\d[\d_,.e]*|true|false", re.IGNORECASE).fullmatch

# Each is the function of that name in the module of that name.
COMMANDS = {
    "evaluate": "Estimate what policies would have earned.",
    "check": "List every rule that a log breaks, and profile it.",
    "annotate": "Write the log with its returns, first visits and weights.",
    "values": "Estimate the value of each state, or of each state and action.",
    "learn": "Learn a better policy from a log, or by playing in a model.",
    "split": "Hold out whole episodes, to test a learned policy on.",
    "solve": "Find the best policy of a known model, or a policy's exact values.",
    "simulate": "Run a policy on a model, and write a log.",
    "convert": "Rewrite a log of RLlib or Vowpal Wabbit as a standard log.",
    "run": "Run a job file: evaluate what is new, judge the gates and publish.",
}

app = App(
    name="offpolicy",
    help="What a policy would have earned, from logs of what another policy did.",
    help_format="plaintext",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for rank, (name, purpose) in enumerate(COMMANDS.items()):
    app.command(f"offpolicy.cli.{name}:{name}", name=name, help=purpose, sort_key=rank)


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    try:
        with showing_progress():
            return app(_completed(arguments), print_error=False, exit_on_error=False) or 0
    except (InputError, CycloptsError) as error:
        return _fail(error, BAD_INPUT, arguments)
    except (OSError, MemoryError) as error:
        return _fail(error, FAULT, arguments)
    except KeyboardInterrupt:
        return INTERRUPTED


def _completed(arguments: Sequence[str]) -> list[str]:
    """A `--sequential` that no number follows gets a value, or it would take a log's name."""
    return [
        "--sequential=true" if word == "--sequential" and not _IS_VALUE(following) else word
        for word, following in zip(arguments, [*arguments[1:], ""], strict=False)
    ]


def _fail(error: Exception, code: int, arguments: Sequence[str]) -> int:
    message = str(error) or type(error).__name__
    # A password may hold spaces and quotes, so only the argument tells where its URL ends.
    for typed in arguments:
        for url in (typed, str(PurePath(typed)), typed.partition("=")[2]):
            message = message.replace(url, shown_path(url))
    warn(f"Error: {without_secrets(message)}")
    return code


def main() -> NoReturn:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    stop_on_sigterm()
    code = run(sys.argv[1:])
    # Collecting the libraries' objects on the way out would take a tenth of a short command.
    gc.freeze()
    sys.exit(code)
