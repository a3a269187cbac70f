"""The model fitted to a log, as prediction uses it."""

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.tabular.models.dynamics import chain_of
from offpolicy.tabular.models.fitting import FittedModel
from offpolicy.tabular.planning.backups import Sweeper
from offpolicy.tabular.planning.linear import LinearSolver
from offpolicy.tabular.planning.solve import unbounded
from offpolicy.tabular.planning.undiscounted import EndlessError


def evaluated(model: FittedModel, weights: Floats) -> tuple[Floats, Floats]:
    """V and Q of the policy that takes each pair with probability `weights`."""
    try:
        chain = chain_of(model.dynamics, weights)
        values = LinearSolver(model.gamma).values(chain, np.zeros(len(model.acting)))
    except EndlessError as error:
        raise unbounded(model, error, "the policy") from None
    sweeper = Sweeper(model.dynamics, model.gamma)
    sweeper.sweep(values)
    return values, sweeper.action_values
