"""Logs of RLlib, Vowpal Wabbit, Minari, D4RL and ReAgent, rewritten as standard logs."""

from offpolicy.converters.conversion import Conversion, convert

__all__ = ["Conversion", "convert"]
