"""JSON Lines: one object on each line."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from propense.errors import LogError
from propense.log.reading.cells import to_column
from propense.log.reading.chunk import BadValueError, Chunk, refusal
from propense.log.reading.files import LogFile
from propense.log.reading.query import choose_columns
from propense.log.reading.selection import Selection
from propense.log.reading.text import open_lines

_EXPECTED = (
    "expected JSON Lines, with one whole object on each line "
    "(`jq -c '.[]'` converts an array, and `jq -c .` indented objects)"
)


def read_json_lines(file: LogFile, selection: Selection) -> Iterator[Chunk]:
    if not selection.wants_experiment(file.experiment):
        return
    known_keys: list[str] = []
    with open_lines(file) as lines:
        source = lines.source
        while True:
            first_line = lines.lines_read + 1
            block = lines.block()
            if not block:
                return
            records = {
                number: _parse(line, source, number)
                for number, line in enumerate(block.split("\n"), first_line)
                if line and not line.isspace()
            }
            if not records:
                continue
            # There is no header. A key that was in use stays a column, so its absence is noticed.
            keys = list(dict.fromkeys(chain(known_keys, *records.values())))
            names = choose_columns(
                source, keys, selection.query, experiment_known=bool(file.experiment)
            )
            known_keys = [*names.values(), *(set(keys) & set(selection.query.columns.values()))]

            rows = np.array(list(records), dtype=np.int64)
            columns = {}
            for field, name in names.items():
                values = [record.get(name) for record in records.values()]
                try:
                    columns[field] = to_column(values)
                except BadValueError as error:
                    place = f"{source}, line {rows[error.position]}"
                    raise refusal(place, name, values[error.position], error.advice) from None
            yield Chunk(source, "line", rows, columns, names, lines.done, file.experiment)


def _parse(line: str, source: str, number: int) -> dict[str, Any]:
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
