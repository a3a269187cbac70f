"""Logs: their sources, column roles and rules, and batches of whole episodes."""

from offpolicy.logs.batch import Batch
from offpolicy.logs.batches import Batches
from offpolicy.logs.columns import Column, ColumnSource
from offpolicy.logs.scan import Logs, LogSource, as_logs, scan_logs

__all__ = [
    "Batch",
    "Batches",
    "Column",
    "ColumnSource",
    "LogSource",
    "Logs",
    "as_logs",
    "scan_logs",
]
