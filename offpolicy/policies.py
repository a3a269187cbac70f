"""The ways to give a policy, and to make one from a model or from action values."""

from offpolicy.tabular.value_policies import epsilon_greedy, greedy, softmax, uniform

__all__ = ["epsilon_greedy", "greedy", "softmax", "uniform"]
