"""Counts repeated decision ids by their 64-bit hashes."""

from hashlib import blake2b
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.log.reading.spill import Spill

HASHES_HELD = 1 << 20

_PARTITION_STARTS = np.arange(1, 128, dtype=np.uint64) << np.uint64(57)
# Odd, so multiplying loses no bit: 2**64 over the golden ratio.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Few enough for their text to stay in the processor's cache from one word to the next.
_IDS_AT_ONCE = 8_192
_LONGEST_VECTORISED = 512
_WORD = 8


class DuplicateCounter:
    """Two of ten million different ids share a hash in about one log in 400,000."""

    def __init__(self) -> None:
        self._held: list[NDArray[np.uint64]] = []
        self._held_count = 0
        self._spill: Spill[NDArray[np.uint64]] = Spill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._spill.close()

    def add(self, ids: pa.StringArray) -> None:
        for start in range(0, len(ids), _IDS_AT_ONCE):
            self._held.append(_hash(ids.slice(start, _IDS_AT_ONCE)))
            self._held_count += len(self._held[-1])
            if self._held_count >= HASHES_HELD:
                self._spill_held()

    def count(self) -> int:
        """How many of the ids so far repeat an earlier one."""
        if not self._spill.partitions:
            return _repeats(self._held)
        self._spill_held()
        return sum(_repeats(list(self._spill.read(part))) for part in self._spill.partitions)

    def _spill_held(self) -> None:
        hashes = _sorted(self._held)
        for part, piece in enumerate(np.split(hashes, hashes.searchsorted(_PARTITION_STARTS))):
            if len(piece):
                self._spill.append(part, piece)
        self._held, self._held_count = [], 0


def _sorted(pieces: list[NDArray[np.uint64]]) -> NDArray[np.uint64]:
    hashes = np.concatenate(pieces) if pieces else np.empty(0, np.uint64)
    hashes.sort()
    return hashes


def _repeats(pieces: list[NDArray[np.uint64]]) -> int:
    hashes = _sorted(pieces)
    return int(np.count_nonzero(hashes[1:] == hashes[:-1]))


def _hash(ids: pa.StringArray) -> NDArray[np.uint64]:
    buffers: list[Any] = ids.cast(pa.string()).buffers()
    offsets = np.frombuffer(buffers[1], np.int32)[ids.offset :][: len(ids) + 1]
    text = np.frombuffer(buffers[2] or b"", np.uint8)
    lengths = np.diff(offsets)
    if (lengths == lengths[0]).all():
        return _hash_rows(text[offsets[0] : offsets[-1]].reshape(len(ids), lengths[0]))
    hashes = np.empty(len(ids), np.uint64)
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        windows = np.lib.stride_tricks.sliding_window_view(text, length)
        hashes[rows] = _hash_rows(windows[offsets[rows]])
    return hashes


def _hash_rows(characters: NDArray[np.uint8]) -> NDArray[np.uint64]:
    count, length = characters.shape
    if length > _LONGEST_VECTORISED:
        digests = (blake2b(row.tobytes(), digest_size=_WORD).digest() for row in characters)
        return np.frombuffer(b"".join(digests), np.uint64)
    hashes = np.full(count, length, np.uint64) * _MULTIPLIER
    if length < _WORD:
        characters = np.pad(characters, ((0, 0), (0, _WORD - length)))
    last = characters.shape[1] - _WORD
    for start in (*range(0, last, _WORD), last):
        hashes ^= characters[:, start : start + _WORD].view(np.uint64)[:, 0]
        # With one multiplication, the next word could undo a change in this one's last byte.
        hashes *= _MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
        hashes *= _MULTIPLIER
    return hashes
