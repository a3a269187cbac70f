"""Logs: their sources, column roles and rules, and batches of whole episodes."""

from offpolicy.files.lazy_rows import LazyRows
from offpolicy.logs.batch import Batch
from offpolicy.logs.batches import Batches
from offpolicy.logs.columns import Column, ColumnSource
from offpolicy.logs.log import Logs
from offpolicy.logs.scan import LogSource, as_logs, scan_logs
from offpolicy.logs.sources.lake.table import LakeTable
from offpolicy.logs.sources.parts import Part, Source
from offpolicy.logs.sources.query.source import Query

__all__ = [
    "Batch",
    "Batches",
    "Column",
    "ColumnSource",
    "LakeTable",
    "LazyRows",
    "LogSource",
    "Logs",
    "Part",
    "Query",
    "Source",
    "as_logs",
    "scan_logs",
]
