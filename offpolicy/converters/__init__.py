"""Logs of RLlib and Vowpal Wabbit, rewritten as standard logs."""

from offpolicy.converters.conversion import Conversion, convert

__all__ = ["Conversion", "convert"]
