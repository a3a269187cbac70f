"""A policy chooses before the logged action and its outcomes are known, so it may not read them."""

from collections.abc import Iterable, Sequence
from itertools import product

from offpolicy.errors import OptionError
from offpolicy.logs import Column
from offpolicy.logs.columns import names_in, reveals
from offpolicy.policy.kinds import PolicyKind

# `matched` and a bare expression speak of the logged action, and so may read it.
_CHOOSING_ROLES = ("chosen", "probabilities", "scores", "model_input")
_FOR_ACTIONS = (
    "To act as the logger does, give the logger's probabilities with policies.probabilities. To "
    "move a price, start from the logger's price before its noise."
)


def refuse_hindsight(targets: Iterable[object], outcomes: Sequence[Column]) -> None:
    kinds = (target for target in targets if isinstance(target, PolicyKind))
    for kind, outcome in product(kinds, outcomes):
        read = (source for role, source in kind.reads if role in _CHOOSING_ROLES)
        if any(reveals(source, outcome.source) for source in read):
            fix = _FOR_ACTIONS if outcome.role == "action" else "Leave it out."
            raise OptionError(
                f"The policy {kind!r} reads {names_in(outcome.source)[0]!r}, which is the logged "
                f"{outcome.role}. What a policy reads must be known before the action is chosen. "
                f"{fix} For an earlier step's {outcome.role}, add a column to the log."
            )
