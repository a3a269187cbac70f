"""The commands, and the exit codes that their failures map to."""

import gc
import re
import sys
from collections.abc import Sequence
from io import TextIOWrapper
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from offpolicy.cli.reply import BAD_INPUT, FAULT, INTERRUPTED, Reply
from offpolicy.cli.stopping import TERMINATED, stop_on_sigterm
from offpolicy.cli.terminal import showing_progress
from offpolicy.errors import InputError
from offpolicy.version import __version__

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
    "convert": "Convert a log of RLlib, Vowpal Wabbit, Minari, D4RL or ReAgent.",
    "run": "Run a job file: evaluate a growing log, test its gates and publish.",
}

app = App(
    name="offpolicy",
    help="What a policy would have earned, from logs of what another policy did.",
    help_format="markdown",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for rank, (name, purpose) in enumerate(COMMANDS.items()):
    app.command(f"offpolicy.cli.{name}:{name}", name=name, help=purpose, sort_key=rank)


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    reply = Reply(arguments)
    try:
        with showing_progress():
            code = app(_completed(arguments), print_error=False, exit_on_error=False) or 0
    except (InputError, CycloptsError) as error:
        return reply.failed(error, BAD_INPUT)
    except (OSError, MemoryError) as error:
        return reply.failed(error, FAULT)
    except KeyboardInterrupt:
        return reply.ended(INTERRUPTED)
    except SystemExit as stop:
        if stop.code == TERMINATED:
            reply.ended(TERMINATED)
        raise
    except BaseException as error:
        reply.failed(error, FAULT)
        raise
    return reply.ended(code)


def _completed(arguments: Sequence[str]) -> list[str]:
    """A `--sequential` that no number follows gets a value, or it would take a log's name."""
    return [
        "--sequential=true" if word == "--sequential" and not _IS_VALUE(following) else word
        for word, following in zip(arguments, [*arguments[1:], ""], strict=False)
    ]


def main() -> NoReturn:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    stop_on_sigterm(Reply(sys.argv[1:]).ended)
    code = run(sys.argv[1:])
    # Collecting the libraries' objects on the way out would take a tenth of a short command.
    gc.freeze()
    sys.exit(code)
