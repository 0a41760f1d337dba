"""JSON Lines: one object on each line, with our fields or as DSJSON."""

import json
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from propense.domain.errors import LogError
from propense.log.chunk import (
    UNSHOWN,
    BadValueError,
    Chunk,
    Column,
    refusal,
    to_column,
    to_json_column,
)
from propense.log.files import LogFile, open_lines
from propense.log.importers import dsjson
from propense.log.query import CONTEXT_PREFIX, DOCUMENT_FIELDS, choose_columns, way_out
from propense.log.selection import Selection

_EXPECTED = (
    "expected JSON Lines, with one whole object on each line "
    "(`jq -c '.[]'` converts an array, and `jq -c .` indented objects)"
)


def read_json_lines(file: LogFile, selection: Selection) -> Iterator[Chunk]:
    query = selection.query
    known_keys: list[str] = []
    is_dsjson = None
    with open_lines(file) as lines:
        source = lines.source
        for first_line, block in lines.blocks():
            records = {
                number: _parse(line, source, number)
                for number, line in enumerate(block.split("\n"), first_line)
                if line and not line.isspace()
            }
            if not records:
                continue
            if is_dsjson is None:
                is_dsjson = dsjson.is_dsjson(next(iter(records.values())), query)
            if is_dsjson and not (records := dsjson.to_decisions(records, source, query)):
                continue
            # There is no header. A key that was in use stays a column, so its absence is noticed.
            keys = list(dict.fromkeys(chain(known_keys, *records.values())))
            chosen = choose_columns(source, keys, query, file.experiment)
            telling = {*chosen.values(), *query.columns.values(), "policy_parameters"}
            known_keys = [key for key in keys if key in telling]

            names = {**chosen, **dsjson.KEYS} if is_dsjson else chosen
            columns = {
                field: _column(records, key, field, source, names[field])
                for field, key in chosen.items()
            }
            if is_dsjson:
                columns["weight"] = pa.array([record["weight"] for record in records.values()])
            rows = np.array(list(records), dtype=np.int64)
            yield Chunk(source, "line", rows, columns, names, lines.done, file.experiment)


def _column(
    records: Mapping[int, Mapping[str, Any]], key: str, field: str, source: str, name: str
) -> Column:
    values = [record.get(key) for record in records.values()]
    may_nest = field in DOCUMENT_FIELDS or field.startswith(CONTEXT_PREFIX)
    try:
        return to_json_column(values) if may_nest else to_column(values)
    except BadValueError as error:
        place = f"{source}, line {list(records)[error.position]}"
        value = UNSHOWN if may_nest else values[error.position]
        raise refusal(place, name, value, error.advice + way_out(field)) from None


def _parse(line: str, source: str, number: int) -> dict[str, Any]:
    try:
        if type(record := from_json(line)) is dict:
            return record
    except ValueError:
        pass  # The slower parser takes deeper nesting, and says more about what is broken.
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        problem = f"broken JSON at character {error.colno} ({error.msg}); {_EXPECTED}"
    except RecursionError:
        problem = "the JSON is nested too deeply; keep it under 500 levels"
    except ValueError:
        problem = "a number has thousands of digits; write it as text"
    else:
        if isinstance(record, dict):
            return record
        problem = f"found {line.strip()[:40]!r}; {_EXPECTED}"
    raise LogError(f"{source}, line {number}: {problem}")
