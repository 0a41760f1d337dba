"""What the visits of a sticky unit's stay know of its draw."""

import struct
import zlib
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from propense.domain.decision import SIDES, TOKEN_BYTES, Contestant, Decision
from propense.domain.observation import CERTAIN
from propense.domain.units import DIGEST_BYTES

MOST_CHANCES = 16  # arms whose probabilities a stay keeps, so that their leader can be proved
UNKNOWN_POLICY = 0

_ORIGIN = struct.Struct(f"<{TOKEN_BYTES}sIIIBd")
_CHANCE, _PRIOR = struct.Struct("<If"), struct.Struct("<f")
_ERASED = bytes(DIGEST_BYTES)


class Origin(NamedTuple):
    """The terms of a draw, which each visit of its stay carries after the draw has been archived.

    `token` names the stay. It is that of the first decision to have these arms, which is the draw
    unless it was deferred and another was shown before it.
    """

    token: bytes
    version: int
    policy: int = UNKNOWN_POLICY  # the checksum of the one that drew
    models: int = 0  # the checksum of the files of any trained models
    side: int = 0  # its place in SIDES
    weight: float = 1.0  # the challenger's importance weight
    chances: bytes = b""  # from `pack_chances`, if the arms are few and all visitors get the same
    prior: float | None = None  # the draw's

    def pack(self) -> bytes:
        prior = b"" if self.prior is None else _PRIOR.pack(self.prior)
        return _ORIGIN.pack(*self[:-2]) + self.chances + prior

    @classmethod
    def unpack(cls, packed: bytes) -> "Origin":
        end = len(packed) - (len(packed) - _ORIGIN.size) % _CHANCE.size
        prior = _PRIOR.unpack(packed[end:])[0] if packed[end:] else None
        return cls._make((*_ORIGIN.unpack_from(packed), packed[_ORIGIN.size : end], prior))

    @classmethod
    def of(cls, first_slot: Decision) -> "Origin | None":
        packed = first_slot.sticky[DIGEST_BYTES:]
        return cls.unpack(packed) if packed else None

    @property
    def drawn_by(self) -> Contestant | None:
        side = SIDES[self.side]
        return None if side == "holdout" else side

    @property
    def probabilities(self) -> dict[int, float]:
        """Each arm's probability in the draw, by the arm's checksum."""
        return dict(_CHANCE.iter_unpack(self.chances))


def as_kept(prior: float) -> float:
    """A prior as an origin keeps it, so that the log and the live verdict have the same."""
    return float(_PRIOR.unpack(_PRIOR.pack(prior))[0])


def is_fresh_draw(first_slot: Decision) -> bool:
    """Whether a page was drawn for its own request, and is neither a repeat nor a copy."""
    origin = Origin.of(first_slot)
    return origin.token == first_slot.token if origin else first_slot.source != "baseline"


def without_unit(sticky: bytes) -> bytes:
    """A decision's `sticky` with its unit erased. Its rewards still reach its stay."""
    return sticky[DIGEST_BYTES:] and _ERASED + sticky[DIGEST_BYTES:]


def checksum(*texts: str | None) -> int:
    return zlib.crc32("\n".join(text or "" for text in texts).encode())


@lru_cache(maxsize=256)
def pack_chances(arms: tuple[str, ...], probabilities: bytes) -> bytes:
    if len(arms) > MOST_CHANCES:
        return b""
    pairs = zip(map(checksum, arms), memoryview(probabilities).cast("d"), strict=True)
    return b"".join(_CHANCE.pack(*pair) for pair in pairs)


def challenger_weight(page: Sequence[Decision], share: float) -> float:
    """The importance weight of a whole page that was drawn in a trial.

    Where one slot at most was left to chance, its arm tells the page, and so has its probability.
    Otherwise all that is known is who drew it. evaluation/targets/contestant.py does the same for
    the rows of a log.
    """
    if sum(one.propensity < CERTAIN for one in page) > 1:
        return 1 / share if page[0].drawn_by == "challenger" else 0.0
    return prod((one.challenger_propensity or 0.0) / one.propensity for one in page)
