"""A batch of changes to a catalogue, as arrays that a process can apply without parsing an item."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from propense_policies.catalogue.tokens import WIDTH, abridged, code_of, is_embedding, item_tokens
from propense_policies.visits import Features

DELETED, UNAVAILABLE, AVAILABLE = range(3)
_LONGEST_FILTERED = 32  # of a list of fractions. A longer one is an embedding.

ROW = np.dtype([("code", "<u8"), ("state", "u1"), ("tokens", "<u4", WIDTH)])
TERM = np.dtype([("row", "<u2"), ("value", "<f8")])
Column = tuple[
    str, bool
]  # a field in lower case, and whether these are its texts or else its numbers


class ItemChange(NamedTuple):
    id: str
    fields: Features
    state: int


class Changes(NamedTuple):
    """Each item has a row. A column has what filters match: a term for each value of its field."""

    ids: list[str]
    rows: NDArray[Any]
    described: list[bytes]  # the abridged fields, as JSON
    columns: dict[Column, NDArray[Any]]

    @classmethod
    def of(cls, changes: Sequence[ItemChange]) -> "Changes":
        rows, described = np.zeros(len(changes), ROW), [abridged(one.fields) for one in changes]
        ids = [one.id for one in changes]
        rows["code"] = np.frombuffer(b"".join(map(code_of, ids)), "<u8")
        rows["state"] = [one.state for one in changes]
        rows["tokens"] = list(map(item_tokens, ids, described))
        terms = defaultdict(list)
        for row, one in enumerate(changes):
            for name, value in one.fields.items():
                for each in _filtered(value):
                    is_text = isinstance(each, str | bool)
                    terms[name.casefold(), is_text].append(
                        (row, text_number(each) if is_text else each)
                    )
        columns = {column: np.array(some, TERM) for column, some in terms.items()}
        return cls(ids, rows, list(map(to_json, described)), columns)

    def pack(self) -> bytes:
        head = [self.ids, [[*column, len(terms)] for column, terms in self.columns.items()]]
        arrays = b"".join(one.tobytes() for one in (self.rows, *self.columns.values()))
        return b"\n".join([to_json(head), *self.described, arrays])

    @classmethod
    def unpack(cls, packed: bytes) -> "Changes":
        line, _, rest = packed.partition(b"\n")
        ids, listed = json.loads(line)
        *described, arrays = rest.split(b"\n", len(ids))
        rows, columns = np.frombuffer(arrays, ROW, len(ids)), {}
        at = rows.nbytes
        for name, is_text, count in listed:
            columns[name, is_text] = np.frombuffer(arrays, TERM, count, at)
            at += count * TERM.itemsize
        return cls(ids, rows, described, columns)


def text_number(text: str | bool) -> float:
    """A number of 53 bits that stands for a text. A boolean is the same as its name in JSON."""
    spelled = text if isinstance(text, str) else "true" if text else "false"
    return float(int.from_bytes(hashlib.blake2b(spelled.encode(), digest_size=7).digest()) >> 3)


def _filtered(value: Any) -> Iterable[Any]:
    if not isinstance(value, list):
        return (value,)
    return () if len(value) > _LONGEST_FILTERED and is_embedding(value) else value
