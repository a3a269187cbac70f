"""What a policy would have earned, from logs of what another policy did."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from offpolicy import forking as forking  # It must know the process in which the import ran.
from offpolicy.errors import FileError, InputError, LogError, ModelError, OptionError, PolicyError

if TYPE_CHECKING:
    from offpolicy import expr as expr
    from offpolicy import policies as policies
    from offpolicy.commands.annotate import annotate as annotate
    from offpolicy.commands.check import Check as Check
    from offpolicy.commands.check import check as check
    from offpolicy.commands.evaluate import evaluate as evaluate
    from offpolicy.commands.learn import learn as learn
    from offpolicy.commands.split import split as split
    from offpolicy.converters import Conversion as Conversion
    from offpolicy.converters import convert as convert
    from offpolicy.evaluation.results.result import Evaluation as Evaluation
    from offpolicy.jobs.result import Run as Run
    from offpolicy.jobs.run import run as run
    from offpolicy.logs import Logs as Logs
    from offpolicy.logs import scan_logs as scan_logs
    from offpolicy.policy import Policy as Policy
    from offpolicy.report import plot as plot
    from offpolicy.report.page import render_report as render_report
    from offpolicy.report.page import write_report as write_report
    from offpolicy.tabular.learning.control.result import Learned as Learned
    from offpolicy.tabular.learning.prediction.result import Values as Values
    from offpolicy.tabular.learning.prediction.values import values as values
    from offpolicy.tabular.models.model import Model as Model
    from offpolicy.tabular.planning.solution import Solution as Solution
    from offpolicy.tabular.planning.solve import solve as solve
    from offpolicy.tabular.sampling.simulate import simulate as simulate
    from offpolicy.tabular.sampling.writing import Simulation as Simulation

__version__ = "0.1.0"

# Names load on first use, so that no command pays for the imports of another.
_HOMES = {
    "Evaluation": "evaluation.results.result",
    "Check": "commands.check",
    "Logs": "logs",
    "annotate": "commands.annotate",
    "check": "commands.check",
    "evaluate": "commands.evaluate",
    "scan_logs": "logs",
    "split": "commands.split",
    "Run": "jobs.result",
    "run": "jobs.run",
    "Conversion": "converters",
    "convert": "converters",
    "Policy": "policy",
    "render_report": "report.page",
    "write_report": "report.page",
    "Model": "tabular.models.model",
    "Simulation": "tabular.sampling.writing",
    "Solution": "tabular.planning.solution",
    "simulate": "tabular.sampling.simulate",
    "solve": "tabular.planning.solve",
    "Learned": "tabular.learning.control.result",
    "learn": "commands.learn",
    "Values": "tabular.learning.prediction.result",
    "values": "tabular.learning.prediction.values",
}
_MODULES = {"expr": "expr", "plot": "report.plot", "policies": "policies"}

__all__ = ["FileError", "InputError", "LogError", "ModelError", "OptionError", "PolicyError"]
__all__ += [*_HOMES, *_MODULES]


def __dir__() -> list[str]:
    return sorted(__all__)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"offpolicy.{_MODULES[name]}")
        if name in _HOMES:
            return getattr(import_module(f"offpolicy.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'offpolicy' has no attribute {name!r}")
