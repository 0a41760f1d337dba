"""Consecutive rows of a log as matrices: one row a decision, one column an eligible arm.

A matrix whose rows would all be equal has a single row, and broadcasting does the rest. That is
why a fixed target on a fixed set of arms costs the same whatever the number of arms.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense_policies.arrays import Floats, Ints
from propense_policies.visits import Feedback, Item, VisitBatch


class ArmCodes:
    """Numbers arm ids from 0, in the order in which they are met."""

    def __init__(self, ids: Iterable[str], find: Callable[[str], str] = str) -> None:
        self.find = find  # from an arm as the log's files spell it to its id
        self.items = [Item(arm, {}) for arm in ids]
        self._codes = {item.id: code for code, item in enumerate(self.items)}

    def code(self, arm: str) -> int:
        if arm not in self._codes:
            self._codes[arm] = len(self.items)
            self.items.append(Item(arm, {}))
        return self._codes[arm]

    def translation(self, encoded: "pa.DictionaryArray[Any, Any]") -> Ints:
        """From the array's own indices to our codes."""
        return np.array([self.code(str(arm)) for arm in encoded.dictionary.to_pylist()], np.int64)


@dataclass(frozen=True)
class Block:
    codes: ArmCodes
    arms: Ints  # (1 or n, K), padded with NO_ARM
    visits: VisitBatch  # with candidates in the order of `arms`
    position: Ints  # of the logged arm in its row of `arms`
    logged: Floats | None  # (n, K), where the log has each arm's probability
    propensity: Floats
    raw_reward: Floats
    reward: Floats  # scaled to [0, 1]
    row_weight: Floats | None  # how many decisions a row stands for, in a subsampled log
    timestamp: Ints | None
    probability_columns: Mapping[str, Floats]

    def __len__(self) -> int:
        return len(self.position)

    def take(self, rows: slice | Ints) -> Self:
        return replace(
            self,
            arms=self.arms if len(self.arms) == 1 else self.arms[rows],
            visits=self.visits.take(rows),
            position=self.position[rows],
            logged=None if self.logged is None else self.logged[rows],
            propensity=self.propensity[rows],
            raw_reward=self.raw_reward[rows],
            reward=self.reward[rows],
            row_weight=None if self.row_weight is None else self.row_weight[rows],
            timestamp=None if self.timestamp is None else self.timestamp[rows],
            probability_columns={name: p[rows] for name, p in self.probability_columns.items()},
        )

    def at_logged_arm(self, matrix: NDArray[Any]) -> NDArray[Any]:
        if len(matrix) == 1:
            return np.take(matrix[0], self.position)
        return np.take(matrix, np.arange(0, matrix.size, matrix.shape[1]) + self.position)

    def total(self, values: Floats | float) -> float:
        """The sum over the rows, where a single value stands for every row."""
        if self.row_weight is None:
            return float(np.sum(values)) * (len(self) / np.size(values))
        return float(np.sum(self.row_weight * values))

    @cached_property
    def least_logged(self) -> Floats:
        """For each column, the least probability that the log gave it."""
        assert self.logged is not None
        # Reducing long rows is several times quicker than reducing many short ones.
        width, whole = self.logged.shape[1], len(self) - len(self) % 64
        folded = self.logged[:whole].reshape(-1, 64 * width).min(axis=0, initial=1.0)
        return np.asarray(np.vstack([folded.reshape(64, width), self.logged[whole:]]).min(axis=0))

    @cached_property
    def feedback(self) -> Feedback:
        pulls = np.ones(len(self)) if self.row_weight is None else self.row_weight
        visits = self.visits
        played = self.at_logged_arm(visits.candidates)
        earned = pulls * self.reward
        return Feedback(
            visits.contexts,
            visits.context_of,
            visits.items,
            played,
            pulls,
            earned,
            earned * self.reward,
            None if self.timestamp is None else self.timestamp / 1e6,
        )
