"""Policy tables: reading them, checking them and looking them up."""

from offpolicy.policy.table import PROBABILITY, TRAINED_ON, Policy, PolicySource

__all__ = ["PROBABILITY", "TRAINED_ON", "Policy", "PolicySource"]
