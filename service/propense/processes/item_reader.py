"""Reads one table of items for a worker. It prints the columns of tags, and then each item."""

import json
import os
import sys

from pydantic_core import to_json

from propense.domain import limits
from propense.domain.errors import LogError
from propense.log.read.items import ItemTable

_MOST_BYTES = 8 * limits.TABLE_BYTES  # of JSON, which the worker holds


def print_items(file: str, id_column: str, tags: list[str]) -> None:
    table, left = ItemTable([file], id_column, tags), _MOST_BYTES
    table.check(lambda done: None)
    sys.stdout.buffer.write(to_json({"tags": table.separators}))
    for item in table.items(lambda done: None):
        if (left := left - sys.stdout.buffer.write(b"\n" + to_json(item))) < 0:
            raise LogError("it holds too much to be read here; use `propense catalogue load`")


if __name__ == "__main__":
    os.nice(10)  # Decisions come first.
    try:
        print_items(*json.load(sys.stdin))
    except LogError as error:
        sys.exit(" ".join(str(error).splitlines()))
