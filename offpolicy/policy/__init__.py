"""Policy tables: reading them, checking them and looking them up."""

from offpolicy.policy.columns import PROBABILITY, TRAINED_ON
from offpolicy.policy.table import Policy, PolicySource

__all__ = ["PROBABILITY", "TRAINED_ON", "Policy", "PolicySource"]
