"""The ways to give a policy, and to make one from a model or from action values."""

from offpolicy.policy.deterministic import always, chosen, matched
from offpolicy.policy.models import from_model
from offpolicy.policy.per_action import probabilities, scores
from offpolicy.policy.sources import load
from offpolicy.tabular.value_policies import epsilon_greedy, greedy, softmax, uniform

__all__ = [
    "always",
    "chosen",
    "epsilon_greedy",
    "from_model",
    "greedy",
    "load",
    "matched",
    "probabilities",
    "scores",
    "softmax",
    "uniform",
]
