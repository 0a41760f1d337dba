"""Sorts a log by time, holding only one range of times in memory."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic_core import to_json

from propense.log.reading.batch import MAX_ROWS, Batch, Documents
from propense.log.reading.spill import Spill


def in_time_order(
    batches: Iterable[Batch], boundaries: NDArray[np.int64]
) -> Generator[Batch, None, None]:
    """A stable sort of batches that all have a timestamp, by the ranges between `boundaries`.

    An optional field that some rows of a range lack is dropped for that range, except that a
    missing weight is 1. `source` is then that of the range's first batch.
    """
    batches = filter(len, batches)
    if not len(boundaries):
        yield from _sort(list(batches))
        return
    # Each boundary's own time is an odd partition. However many rows share it, as when times
    # are whole days, they are in order already and need not be held together.
    starts = np.repeat(np.unique(boundaries), 2)
    starts[1::2] += 1
    spill: Spill[Batch] = Spill()
    with closing(spill):
        for batch in batches:
            partitions = np.searchsorted(starts, _times(batch), side="right")
            order = np.argsort(partitions, kind="stable")
            for rows in _runs(order, partitions):
                spill.append(int(partitions[rows[0]]), batch.take(rows))
        held: list[Batch] = []
        held_rows = 0
        for partition in spill.partitions:
            for piece in spill.read(partition):
                held.append(piece)
                held_rows += len(piece)
                if partition % 2 and held_rows >= MAX_ROWS:
                    yield from _sort(held)
                    held, held_rows = [], 0
            if not partition % 2:
                yield from _sort(held)
                held, held_rows = [], 0
        yield from _sort(held)


def _times(batch: Batch) -> NDArray[np.int64]:
    if batch.timestamp is None:
        raise ValueError(f"{batch.source} has no timestamps to sort by")
    return batch.timestamp


def _runs(order: NDArray[np.int64], labels: NDArray[Any]) -> list[NDArray[np.int64]]:
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _sort(pieces: Sequence[Batch]) -> Iterator[Batch]:
    if not pieces:
        return
    merged = _merge(pieces)
    experiments = list(dict.fromkeys(piece.experiment for piece in pieces))
    codes = np.repeat(
        [experiments.index(piece.experiment) for piece in pieces], list(map(len, pieces))
    )
    for run in _runs(np.argsort(_times(merged), kind="stable"), codes):
        for rows in np.array_split(run, -(-len(run) // MAX_ROWS)):
            yield replace(merged.take(rows), experiment=experiments[codes[rows[0]]])


def _merge(pieces: Sequence[Batch]) -> Batch:
    if any(piece.weight is not None for piece in pieces):
        pieces = [
            replace(piece, weight=np.ones(len(piece))) if piece.weight is None else piece
            for piece in pieces
        ]
    if any(piece.catalogue for piece in pieces):
        pieces = [piece if piece.catalogue else _without_catalogue(piece) for piece in pieces]
    first = pieces[0]
    fields = {name: _join([vars(piece)[name] for piece in pieces]) for name in vars(first)}
    return replace(first, **fields)


def _without_catalogue(batch: Batch) -> Batch:
    nothing = Documents([{}], np.zeros(len(batch), np.int64))
    return replace(batch, catalogue=nothing, other_probability=np.zeros(len(batch)))


def _join(parts: list[Any]) -> Any:
    if any(part is None for part in parts):
        return None
    match parts[0]:
        case np.ndarray():
            return np.concatenate(parts)
        case pa.Array():
            return pa.concat_arrays(parts)
        case Documents():
            return _join_documents(parts)
        case dict():
            return {name: _join([part.get(name) for part in parts]) for name in parts[0]}
    return parts[0]


def _join_documents(parts: Sequence[Documents]) -> Documents:
    """Equal objects get one entry again, since callers do their work once for each entry."""
    entries: dict[bytes, tuple[int, dict[str, Any]]] = {}
    indices = []
    for part in parts:
        codes = [
            entries.setdefault(to_json(value), (len(entries), value))[0] for value in part.values
        ]
        indices.append(np.array(codes, dtype=np.int64)[part.index])
    return Documents([value for _, value in entries.values()], np.concatenate(indices))
