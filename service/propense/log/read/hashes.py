"""Ids as 64-bit hashes, and counting those that repeat."""

from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from propense.log.read.batch import Hashes
from propense.log.read.spill import Spill

HASHES_HELD = 1 << 20
_SPILLED_RANGES = 128
# Odd, so multiplying loses no bit: 2**64 over the golden ratio.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_BYTES_PADDED_AT_ONCE = 1 << 20


class DuplicateCounter:
    """Counts repeated decision ids by their 64-bit hashes.

    Two of ten million different ids share a hash in about one log in 400,000.
    """

    def __init__(self) -> None:
        self._held: list[Hashes] = []
        self._held_count = 0
        self.has_ids = False
        self._spill: Spill[Hashes] = Spill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._spill.close()

    def add(self, hashes: Hashes) -> None:
        self.has_ids = True
        self._held.append(hashes)
        self._held_count += len(hashes)
        if self._held_count >= HASHES_HELD:
            self._spill_held()

    def count(self) -> int:
        """How many of the ids so far repeat an earlier one."""
        if not self._spill.partitions:
            return count_repeats(self._held)
        self._spill_held()
        return sum(count_repeats(list(self._spill.read(part))) for part in self._spill.partitions)

    def _spill_held(self) -> None:
        for part, piece in enumerate(in_ranges(self._held, _SPILLED_RANGES)):
            if len(piece):
                self._spill.append(part, piece)
        self._held, self._held_count = [], 0


def in_ranges(pieces: list[Hashes], count: int) -> list[Hashes]:
    """Splits the hashes into `count` ranges of equal width, so that repeats share a range."""
    hashes = _sorted(pieces)
    starts = np.arange(1, count, dtype=np.uint64) * np.uint64((2**64 - 1) // count)
    return np.split(hashes, hashes.searchsorted(starts))


def _sorted(pieces: list[Hashes]) -> Hashes:
    hashes = np.concatenate(pieces) if pieces else np.empty(0, np.uint64)
    hashes.sort()
    return hashes


def count_repeats(pieces: list[Hashes]) -> int:
    hashes = _sorted(pieces)
    return int(np.count_nonzero(hashes[1:] == hashes[:-1]))


def hash_ids(ids: Any) -> Hashes:
    """Each id's hash: a sum of its 4-byte words, each times a random number for its place."""
    offsets = np.frombuffer(ids.buffers()[1], np.int32, len(ids) + 1, 4 * ids.offset)
    lengths = np.diff(offsets)
    width, text, start = int(lengths.max()), ids.buffers()[2], int(offsets[0])
    if width < 4 or lengths.min() < width:
        if len(ids) > 1 and len(ids) * width > _BYTES_PADDED_AT_ONCE:
            return np.concatenate([hash_ids(ids[: len(ids) // 2]), hash_ids(ids[len(ids) // 2 :])])
        width = max(width, 4)  # Padding adds nothing to the sum.
        text, start = pc.ascii_rpad(ids, width, "\0").buffers()[2], 0

    count, spare = divmod(width, 4)
    words = np.ndarray((len(ids), count), "<u4", text, start, (width, 4))
    last = np.ndarray(len(ids), "<u4", text, start + width - 4, (width,))
    multipliers = np.random.PCG64(0).random_raw(count + 1)
    hashes: Hashes = np.einsum("ij,j->i", words, multipliers[:-1]) + lengths.astype(np.uint64)
    if spare:
        hashes += (last >> 8 * (4 - spare)) * multipliers[-1]
    # Mixed, so that every bit is as good as random even for ids that count up.
    hashes ^= hashes >> np.uint64(32)
    return hashes * _MULTIPLIER
