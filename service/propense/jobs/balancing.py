"""Spreads the experiments over the learners, by the processor time that each one takes."""

import math
import time
from collections.abc import Callable, Mapping

from propense.store.learning.sharing import exchange_loads, hand_over
from propense.store.redis.link import Link

_MEMORY_S = 10.0  # over which a load is averaged
_REPORT_S, _SETTLING_S = 2.0, 10.0
_BUSY = 0.4  # of a core: a learner that has this much more to do than another shares it


class Load:
    """The share of a core that something has lately taken."""

    def __init__(self) -> None:
        self._share, self._at = 0.0, time.monotonic()

    @property
    def share(self) -> float:
        return self._share * math.exp((self._at - time.monotonic()) / _MEMORY_S)

    def add(self, spent_s: float) -> None:
        self._share, self._at = self.share + spent_s / _MEMORY_S, time.monotonic()


def to_hand_over(shares: Mapping[str, float], gap: float) -> list[str]:
    """The experiments that leave two learners most even, if one has `gap` more to do."""
    chosen: list[str] = []
    for name in sorted(shares, key=shares.__getitem__, reverse=True) if gap > _BUSY else ():
        if 0 < shares[name] < 0.75 * gap and len(chosen) < len(shares) - 1:
            chosen.append(name)
            gap -= 2 * shares[name]
    return chosen


class Balancer:
    """One learner's part. It calls `wants_help` when it is busy, and no other has room."""

    def __init__(self, link: Link, holder: str, wants_help: Callable[[], None]) -> None:
        self._link, self._holder, self._wants_help = link, holder, wants_help
        self._reports_at = self._acts_at = -math.inf

    async def shed(self, shares: Mapping[str, float]) -> list[str]:
        """Hands some of these experiments to the least busy learner, and says which."""
        if (now := time.monotonic()) < self._reports_at:
            return []
        self._reports_at, load = now + _REPORT_S, sum(shares.values())
        others = await exchange_loads(self._link, self._holder, load)
        if now < self._acts_at:
            return []
        idlest = min(others, key=others.__getitem__, default="")
        if names := to_hand_over(shares, load - others.get(idlest, load)):
            self._acts_at = now + _SETTLING_S
            for name in names:
                await hand_over(self._link, name, self._holder, idlest)
        elif to_hand_over(shares, load):
            self._wants_help()
        return names
