"""Turns records, as formats without a header have them, into chunks of columns."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from propense.domain.errors import LogError
from propense.log.read.chunk import Chunk
from propense.log.read.columns import choose_columns
from propense.log.read.lines import Lines
from propense.log.read.query import CONTEXT_PREFIX, DOCUMENT_FIELDS, Query, how_to_ignore
from propense.log.values.json_cells import to_column, to_json_column
from propense.log.values.refusals import UNSHOWN, BadValueError, Column, refusal

Record = dict[str, Any]
Numbered = tuple[int, Record]  # with its line

_OF_IMPORTERS = ("weight", "logging_only")
_MAY_NEST = (*DOCUMENT_FIELDS, "metrics", "metric_definitions")


def refuse_mappings(source: str, kind: str, query: Query) -> None:
    """Refuses `--context` and `--column FIELD=NAME`, for a format whose fields are fixed."""
    if query.context_columns or any(query.columns.values()):
        raise LogError(
            f"{source} is {kind}, whose fields and context are fixed; "
            "leave out --context and --column FIELD=NAME"
        )


class RecordChunks:
    """Makes one file's chunks.

    Records that an importer made come with the `names` of their fields in its format, for
    messages, and may have the keys in `_OF_IMPORTERS`.
    """

    def __init__(
        self, lines: Lines, query: Query, experiment: str | None, names: Mapping[str, str] | None
    ) -> None:
        self._lines, self._query, self._experiment, self._names = lines, query, experiment, names
        self._known_keys: list[str] = []

    def of(self, numbered: Sequence[Numbered]) -> Chunk:
        source, query = self._lines.source, self._query
        numbers, records = zip(*numbered, strict=True)
        # A key that was in use stays a column, so that its absence is noticed.
        keys = list(dict.fromkeys(chain(self._known_keys, *records)))
        chosen = choose_columns(source, keys, query, self._experiment)
        telling = {*chosen.values(), *query.columns.values(), "policy_parameters"}
        self._known_keys = [key for key in keys if key in telling]

        names, columns = {**chosen, **(self._names or {})}, {}
        for field, key in chosen.items():
            values = [record.get(key) for record in records]
            columns[field] = _column(values, numbers, field, source, names[field])
        for key in _OF_IMPORTERS:
            if self._names and key in keys:
                columns[key] = pa.array([record[key] for record in records])
        rows = np.array(numbers, dtype=np.int64)
        return Chunk(source, "line", rows, columns, names, self._lines.done, self._experiment)


def _column(values: list[Any], lines: Sequence[int], field: str, source: str, name: str) -> Column:
    may_nest = field in _MAY_NEST or field.startswith(CONTEXT_PREFIX)
    try:
        return to_json_column(values) if may_nest else to_column(values)
    except BadValueError as error:
        place = f"{source}, line {lines[error.position]}"
        value = UNSHOWN if may_nest else values[error.position]
        raise refusal(place, name, value, error.advice + how_to_ignore(field)) from None
