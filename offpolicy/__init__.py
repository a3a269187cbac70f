"""What a policy would have earned, from logs of what another policy did."""

import re
from importlib import import_module
from typing import TYPE_CHECKING, Any

from offpolicy import forking as forking  # It must know the process in which the import ran.
from offpolicy.errors import FileError, InputError, LogError, ModelError, OptionError, PolicyError
from offpolicy.version import __version__ as __version__

# The one list of the names that load on first use, so that no command pays for another's imports.
# Type checkers follow these lines, and `_HOMES` is read from them.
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
    from offpolicy.evaluation.metrics import Metric as Metric
    from offpolicy.evaluation.results.result import Evaluation as Evaluation
    from offpolicy.jobs.result import Run as Run
    from offpolicy.jobs.run import run as run
    from offpolicy.logs import LakeTable as LakeTable
    from offpolicy.logs import Logs as Logs
    from offpolicy.logs import Query as Query
    from offpolicy.logs import scan_logs as scan_logs
    from offpolicy.policy import Policy as Policy
    from offpolicy.policy.learned import FeaturePolicy as FeaturePolicy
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

_SOURCE = __spec__.loader.get_source(__name__)  # type: ignore[union-attr]
_HOMES = {
    name: home for home, name in re.findall(r"(?m)^    from (\S+) import \(?\s*(\w+) as", _SOURCE)
}

__all__ = ["FileError", "InputError", "LogError", "ModelError", "OptionError", "PolicyError"]
__all__ += list(_HOMES)


def __dir__() -> list[str]:
    return sorted(__all__)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'offpolicy' has no attribute {name!r}")
        if (home := _HOMES[name]) == __name__:
            return import_module(f"{home}.{name}")
        return getattr(__import__(home, fromlist=[name]), name)
