"""Reads decision logs, ours and other people's, as a stream of validated batches.

A format (parquet, delimited, json_lines, table) only yields chunks of raw columns with row numbers.
Filtering, conversion and validation then happen once for all of them. docs/other-logs.md says
what is accepted and what is refused.
"""

from propense.log.reading.ahead import read_ahead
from propense.log.reading.batch import Batch, Documents
from propense.log.reading.duplicates import DuplicateCounter
from propense.log.reading.ordering import in_time_order
from propense.log.reading.query import Query
from propense.log.reading.reader import read_log
from propense.log.reading.source import Source, prepare
from propense.log.reading.times import parse_time
from propense.log.reading.trials import Trial

__all__ = [
    "Batch",
    "Documents",
    "DuplicateCounter",
    "Query",
    "Source",
    "Trial",
    "in_time_order",
    "parse_time",
    "prepare",
    "read_ahead",
    "read_log",
]
