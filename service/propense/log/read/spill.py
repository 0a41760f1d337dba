"""Temporary files for a long log, and sorting it by time with their help."""

import pickle
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from propense.domain.errors import LogError, explaining
from propense.log.read.batch import MAX_ROWS, Batch, join_batches, runs

T = TypeVar("T")

_NO_ROOM = "a log this long needs temporary files; set TMPDIR to a folder with room"


class Spill(Generic[T]):
    """Numbered partitions of pickled values, in temporary files.

    Only this user can write to their folder, so the pickles are safe to load.
    """

    def __init__(self) -> None:
        self._folder: TemporaryDirectory[str] | None = None
        self._paths: dict[int, Path] = {}

    @property
    def partitions(self) -> list[int]:
        return sorted(self._paths)

    def append(self, partition: int, piece: T) -> None:
        with explaining(_NO_ROOM, LogError):
            self._folder = self._folder or TemporaryDirectory(prefix="propense-")
            path = self._paths.setdefault(partition, Path(self._folder.name, str(partition)))
            with path.open("ab") as file:
                pickle.dump(piece, file, pickle.HIGHEST_PROTOCOL)

    def read(self, partition: int) -> Iterator[T]:
        """The partition's pieces, in the order of appending."""
        with explaining(_NO_ROOM, LogError), self._paths[partition].open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()
        self._folder, self._paths = None, {}


def in_time_order(
    batches: Iterable[Batch], boundaries: NDArray[np.int64]
) -> Generator[Batch, None, None]:
    """A stable sort of batches that all have a timestamp, by the ranges between `boundaries`.

    The rows of a range are joined by `join_batches`, so they may lose a field that some lack, and
    their `source` is that of the range's first batch.
    """
    batches = filter(len, batches)
    if not len(boundaries):
        yield from _sort(list(batches))
        return
    # Rows exactly at a boundary get a partition of their own, with an odd number. They need no
    # sorting, so they are streamed however many they are, as when times are whole days.
    starts = np.repeat(np.unique(boundaries), 2)
    starts[1::2] += 1
    spill: Spill[Batch] = Spill()
    with closing(spill):
        for batch in batches:
            partitions = np.searchsorted(starts, _times(batch), side="right")
            order = np.argsort(partitions, kind="stable")
            for rows in runs(order, partitions):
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


def _sort(pieces: Sequence[Batch]) -> Iterator[Batch]:
    if not pieces:
        return
    merged = join_batches(pieces)
    experiments = list(dict.fromkeys(piece.experiment for piece in pieces))
    codes = np.repeat(
        [experiments.index(piece.experiment) for piece in pieces], list(map(len, pieces))
    )
    for run in runs(np.argsort(_times(merged), kind="stable"), codes):
        for rows in np.array_split(run, -(-len(run) // MAX_ROWS)):
            yield replace(merged.take(rows), experiment=experiments[codes[rows[0]]])
