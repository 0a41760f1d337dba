"""What a decision is drawn from: one policy's odds, or the mixture of two."""

from collections.abc import Sequence

import numpy as np

from propense.serving.menus import Menu
from propense.store.records import Head
from propense_policies.rules.base import Floats
from propense_policies.sampler import Sampler


def mixture(parts: Sequence[Floats], share: float) -> Floats:
    """Of the champion's odds and any challenger's. Equal odds stay exactly as they are."""
    if len(parts) == 1:
        return parts[0]
    return np.clip(
        (1 - share) * parts[0] + share * parts[1], np.minimum(*parts), np.maximum(*parts)
    )


class Distribution:
    """A menu's odds, with the bytes that the decisions drawn from them share."""

    __slots__ = ("menu", "packed", "parts", "probabilities", "sampler")

    def __init__(
        self, menu: Menu, parts: Sequence[Floats], share: float, stands_for: Floats | None = None
    ) -> None:
        """`stands_for` is how many equally likely arms each one is drawn on behalf of."""
        self.menu = menu
        self.parts = parts
        self.probabilities = odds = mixture(parts, share)
        self.sampler = Sampler(odds if stands_for is None else odds * stands_for)
        self.packed: dict[int, tuple[Head, bytes, bytes]] = {}

    def vector(self, drawn: int) -> bytes:
        """For records.Record.probabilities."""
        odds = self.probabilities
        if len(self.parts) > 1:
            odds = np.append(odds, [part[drawn] for part in self.parts])
        return odds.astype("<f8", copy=False).tobytes()
