"""The model fitted to a log, as prediction and control use it."""

from functools import partial, reduce

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.errors import ModelError
from offpolicy.logs import Batch, Batches, Logs
from offpolicy.logs.fingerprint import Fingerprint
from offpolicy.tabular.learning.steps import Tally, require_matching_successors, step_columns
from offpolicy.tabular.models.dynamics import chain_of
from offpolicy.tabular.models.fitting import FittedModel
from offpolicy.tabular.planning.backups import Sweeper
from offpolicy.tabular.planning.linear import LinearSolver
from offpolicy.tabular.planning.undiscounted import EndlessError


def fit(logs: Logs, gamma: float, *, fingerprint: bool) -> tuple[FittedModel, Tally, str | None]:
    """The model, the size of the log and, if asked for, the record of its episodes."""
    columns = step_columns(logs, actions=fingerprint, successors=True)
    with Batches(logs, columns) as batches:
        parts = batches.map(partial(_survey, fingerprint=fingerprint), "Counting episodes")
        tally, record = reduce(
            lambda a, b: (a[0] + b[0], a[1] and b[1] and a[1].merge(b[1])), parts
        )
    return FittedModel(logs, gamma=gamma), tally, record.text() if record else None


def evaluated(model: FittedModel, weights: Floats) -> tuple[Floats, Floats]:
    """V and Q of the policy that takes each pair with probability `weights`."""
    try:
        chain = chain_of(model.dynamics, weights)
        values = LinearSolver(model.gamma).values(chain, np.zeros(len(model.acting)))
    except EndlessError as error:
        raise ModelError(
            f"With gamma 1 the value of {model.name_state(error.state)} is unbounded: in the "
            "log's transitions the policy never ends an episode from there, and its rewards never "
            "stop. Give a gamma below 1."
        ) from None
    sweeper = Sweeper(model.dynamics, model.gamma)
    sweeper.sweep(values)
    return values, sweeper.action_values


def _survey(batch: Batch, fingerprint: bool) -> tuple[Tally, Fingerprint | None]:
    require_matching_successors(batch)
    return Tally.of(batch), Fingerprint.of(batch) if fingerprint else None
