"""Counts the different units of each group in bounded memory."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from propense.log.read.batch import Hashes

_ONE = np.uint64(1)


@dataclass
class UnitSample:
    """The units whose hashes are lowest, so all of them until there are more than `size`.

    Whether a unit is in it does not depend on its group or on how often it comes. The last bit of
    each key says whether the unit is held out.
    """

    size: int = 32_768
    keys: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))
    tidy: int = 0  # how many of the first keys are sorted and different

    def add(self, units: Hashes, held_out: Any) -> None:
        self._extend(units & ~_ONE | np.asarray(held_out).astype(np.uint64))

    def __iadd__(self, later: Self) -> Self:
        self.size = max(self.size, later.size)
        self._extend(later.keys)
        return self

    def _extend(self, keys: Hashes) -> None:
        if self.tidy == self.size:
            keys = keys[keys < self.keys[self.tidy - 1]]
        self.keys = np.append(self.keys, keys)
        if len(self.keys) > 2 * self.tidy:
            self.sampled()

    def sampled(self) -> Hashes:
        if len(self.keys) > self.tidy:
            self.keys = np.unique(self.keys)[: self.size]
            self.tidy = len(self.keys)
        return self.keys

    @property
    def count(self) -> float:
        """How many units there have been, which is an estimate once the sample is full."""
        keys = self.sampled()
        return len(keys) if len(keys) < self.size else (self.size - 1) * 2.0**64 / float(keys[-1])

    @property
    def held_out(self) -> Any:
        return (self.sampled() & _ONE).astype(np.int64)
