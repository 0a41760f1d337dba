"""An arm's entry in Redis, which counts.lua keeps.

It is the totals, any extras, the length of the slots' sums, those sums, and the cohorts of recent
pulls. The extras begin with a length that the slots never reach. They are the sums of the arm's
head start and initial counts, and a histogram of its rewards' delays. Either may be empty.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from propense_policies.arrays import Floats

_TOTALS_BYTES = 48
_HAS_EXTRAS, _EXTRAS = b"\xff\xff", struct.Struct("<2xBH")
_IN_SLOT = struct.Struct("<ddH")  # an arm's pulls and rewards there, and the length of its id


class Totals(NamedTuple):
    """The start of an arm's entry."""

    pulls: float = 0.0
    reward_sum: float = 0.0
    # The sums that policies go by. With a half-life they are discounted, as of `as_of_us`.
    recent_pulls: float = 0.0
    recent_sum: float = 0.0
    recent_squares: float = 0.0
    as_of_us: float = 0.0


class StoredArms:
    """Some arms' entries, in the forms that ArmCounts.restore and Pending.restore take."""

    def __init__(self, entries: Sequence[bytes]) -> None:
        totals = np.frombuffer(b"".join([one[:_TOTALS_BYTES] for one in entries]), "<f8")
        self.totals: Floats = totals.reshape(-1, len(Totals._fields))
        self.given = np.zeros((6, len(entries)))
        self.in_slots: list[tuple[int, str, float, float]] = []
        self.delays: list[bytes] = []
        self.cohorts: list[bytes] = []
        for place, entry in enumerate(entries):
            self._read_slots(place, entry, self._read_extras(place, entry))

    def _read_extras(self, place: int, entry: bytes) -> int:
        if not entry.startswith(_HAS_EXTRAS, _TOTALS_BYTES):
            self.delays.append(b"")
            return _TOTALS_BYTES
        of_head, of_delays = _EXTRAS.unpack_from(entry, _TOTALS_BYTES)
        at = _TOTALS_BYTES + _EXTRAS.size
        if of_head:
            self.given[:, place] = struct.unpack_from("<6d", entry, at)
        self.delays.append(entry[at + of_head : (end := at + of_head + of_delays)])
        return int(end)

    def _read_slots(self, place: int, entry: bytes, start: int) -> None:
        at = start + 2
        end = at + int.from_bytes(entry[start:at], "little")
        while at < end:
            pulls, rewards, length = _IN_SLOT.unpack_from(entry, at)
            at += _IN_SLOT.size + length
            self.in_slots.append((place, entry[at - length : at].decode(), pulls, rewards))
        self.cohorts.append(entry[end:])
