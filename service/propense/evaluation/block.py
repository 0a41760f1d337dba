"""Consecutive rows of a log as matrices: one row a decision, one column an eligible arm.

A matrix whose rows would all be equal has a single row, and broadcasting does the rest. That is
why a fixed target on a fixed set of arms costs the same whatever the number of arms.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.log.reading import Batch, Documents
from propense_policies.base import Floats
from propense_policies.situations import NO_ARM, Ints, Item, Lessons, Situations, in_use

_MAX_CELLS = 2_000_000


class ArmCodes:
    """Numbers arm ids from 0, in the order in which they are met."""

    def __init__(self, ids: Iterable[str]) -> None:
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
    situations: Situations  # with candidates in the order of `arms`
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
            situations=self.situations.take(rows),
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
    def lessons(self) -> Lessons:
        pulls = np.ones(len(self)) if self.row_weight is None else self.row_weight
        visits = self.situations
        played = self.at_logged_arm(visits.candidates)
        earned = pulls * self.reward
        return Lessons(
            visits.contexts,
            visits.context_of,
            visits.items,
            played,
            pulls,
            earned,
            earned * self.reward,
        )


def to_blocks(
    batch: Batch, codes: ArmCodes, played_count: int, reward_range: tuple[float, float]
) -> Iterator[Block]:
    """The first `played_count` codes are the eligible arms of a log that lists none."""
    lengths = None if batch.arms is None else np.diff(np.asarray(batch.arms.offsets))
    widest = played_count if lengths is None else int(lengths.max())
    if len(batch) * widest > _MAX_CELLS and len(batch) > 1:
        for half in np.array_split(np.arange(len(batch)), 2):
            yield from to_blocks(batch.take(half), codes, played_count, reward_range)
        return

    logged = None
    if batch.arms is None or batch.arm_position is None or lengths is None:
        arms = np.arange(played_count)[None, :]
        position = codes.translation(batch.arm)[np.asarray(batch.arm.indices)]
    else:
        listed: Any = batch.arms.flatten()
        local = _padded(np.asarray(listed.indices), lengths, NO_ARM)
        if np.array_equal(local[1:], local[:-1]):
            local = local[:1]
        arms = np.append(codes.translation(listed), NO_ARM)[local]
        position = batch.arm_position
        if batch.probabilities is not None:
            logged = _padded(np.asarray(batch.probabilities.flatten()), lengths, 0)

    contexts = batch.context or Documents([{}], np.zeros(len(batch), np.int64))
    items, candidates = _offered(arms, codes, batch.arm_features)
    low, high = reward_range
    yield Block(
        codes=codes,
        arms=arms,
        situations=Situations(contexts.values, contexts.index, items, candidates),
        position=position,
        logged=logged,
        propensity=batch.propensity,
        raw_reward=batch.reward,
        reward=(batch.reward - low) / (high - low),
        row_weight=batch.weight,
        timestamp=batch.timestamp,
        probability_columns=batch.probability_columns,
    )


def _offered(arms: Ints, codes: ArmCodes, features: Documents | None) -> tuple[list[Item], Ints]:
    """Each arm with the features that it had in each row."""
    if features is None or not any(features.values):
        return codes.items, arms
    document_of = features.index[: 1 if len(features.values) == 1 else None, None]
    count = len(codes.items)
    pairs = np.where(arms == NO_ARM, NO_ARM, document_of * count + arms)
    used, candidates = in_use(pairs, len(features.values) * count)
    items = []
    for pair in used.tolist():
        arm = codes.items[pair % count].id
        items.append(Item(arm, features.values[pair // count].get(arm, {})))
    return items, candidates


def _padded(flat: NDArray[Any], lengths: NDArray[Any], filler: int) -> NDArray[Any]:
    width = int(lengths.max())
    if len(flat) == len(lengths) * width:
        return flat.reshape(-1, width)
    matrix = np.full((len(lengths), width), filler, dtype=flat.dtype)
    matrix[np.arange(width) < lengths[:, None]] = flat
    return matrix
