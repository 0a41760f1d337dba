"""JSON Lines: one object on each line, with our fields or as DSJSON."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from propense.domain.errors import LogError
from propense.log.importers import dsjson
from propense.log.importers.records import RecordChunks
from propense.log.read.chunk import Chunk
from propense.log.read.files import LogFile
from propense.log.read.lines import open_lines
from propense.log.read.selection import Selection

_EXPECTED = (
    "expected JSON Lines, with one whole object on each line "
    "(`jq -c '.[]'` converts an array, and `jq -c .` indented objects)"
)


def read_json_lines(file: LogFile, selection: Selection) -> Iterator[Chunk]:
    query, chunks, events = selection.query, None, None
    with open_lines(file) as lines:
        for first_line, block in lines.blocks():
            has_checkpoint = '"_checkpoint' in block
            records = [
                (number, parse_line(line, lines.source, number))
                for number, line in enumerate(block.split("\n"), first_line)
                if line.strip() and not (has_checkpoint and dsjson.CHECKPOINT.match(line))
            ]
            if records and not chunks:
                if dsjson.is_dsjson(records[0][1], query):
                    events = dsjson.EventReader(file, selection)
                chunks = RecordChunks(
                    lines, query, file.experiment, dsjson.KEYS if events else None
                )
            if events:
                records = [(n, one) for n, event in records for one in events.decisions(n, event)]
            if records and chunks:
                yield chunks.of(records)


def parse_line(line: str, source: str, number: int) -> dict[str, Any]:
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
