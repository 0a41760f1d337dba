"""Consecutive rows of a log as matrices: one row a decision, one column an eligible arm.

A matrix whose rows would all be equal has a single row, and broadcasting does the rest. That is
why a fixed target on a fixed set of arms costs the same whatever the number of arms.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.log.reading import Batch
from propense_policies.base import Floats

Ints = NDArray[np.int64]

NO_ARM = -1  # pads the rows that have fewer arms than the widest
_MAX_CELLS = 2_000_000


class ArmCodes:
    """Numbers arm ids from 0, in the order in which they are met."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.ids = list(ids)
        self._codes = {arm: code for code, arm in enumerate(self.ids)}

    def code(self, arm: str) -> int:
        if arm not in self._codes:
            self._codes[arm] = len(self.ids)
            self.ids.append(arm)
        return self._codes[arm]

    def translation(self, encoded: "pa.DictionaryArray[Any, Any]") -> Ints:
        """From the array's own indices to our codes."""
        return np.array([self.code(str(arm)) for arm in encoded.dictionary.to_pylist()], np.int64)


@dataclass(frozen=True)
class Block:
    arms: Ints  # (1 or n, K)
    position: Ints  # of the logged arm in its row of `arms`
    logged: Floats | None  # (n, K), where the log has each arm's probability
    propensity: Floats
    reward: Floats
    probability_columns: Mapping[str, Floats]

    def __len__(self) -> int:
        return len(self.position)

    def at_logged_arm(self, matrix: NDArray[Any]) -> NDArray[Any]:
        if len(matrix) == 1:
            return np.take(matrix[0], self.position)
        return np.take(matrix, np.arange(0, matrix.size, matrix.shape[1]) + self.position)


def to_blocks(batch: Batch, codes: ArmCodes, played_count: int) -> Iterator[Block]:
    """The first `played_count` codes are the eligible arms of a log that lists none."""
    logged = None
    if batch.arms is None or batch.arm_position is None:
        arms = np.arange(played_count)[None, :]
        position = codes.translation(batch.arm)[np.asarray(batch.arm.indices)]
    else:
        lengths = np.diff(np.asarray(batch.arms.offsets))
        if len(batch) > 1 and len(batch) * int(lengths.max()) > _MAX_CELLS:
            for half in np.array_split(np.arange(len(batch)), 2):
                yield from to_blocks(batch.take(half), codes, played_count)
            return
        items: Any = batch.arms.flatten()
        local = _padded(np.asarray(items.indices), lengths, NO_ARM)
        if np.array_equal(local[1:], local[:-1]):
            local = local[:1]
        arms = np.append(codes.translation(items), NO_ARM)[local]
        position = batch.arm_position
        if batch.probabilities is not None:
            logged = _padded(np.asarray(batch.probabilities.flatten()), lengths, 0)
    yield Block(arms, position, logged, batch.propensity, batch.reward, batch.probability_columns)


def _padded(flat: NDArray[Any], lengths: NDArray[Any], filler: int) -> NDArray[Any]:
    width = int(lengths.max())
    if len(flat) == len(lengths) * width:
        return flat.reshape(-1, width)
    matrix = np.full((len(lengths), width), filler, dtype=flat.dtype)
    matrix[np.arange(width) < lengths[:, None]] = flat
    return matrix
