"""The factor that tells which leaf of each of some trees a row falls in, and how they are grown."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from propense_policies.arrays import Floats, Ints, sums_by
from propense_policies.features.factors import Coded, Factor, Levels, Rank
from propense_policies.features.rows import Rows
from propense_policies.stored import stored

_DEPTH = 4
_LEAVES = 2**_DEPTH
_THRESHOLDS = 15  # of a number
_RIDGE, _LEAST_GAIN = 1.0, 2.0


@stored("questions")
@dataclass(frozen=True, eq=False)
class Questions(Factor):
    """A column for each yes-or-no question: is a number above a rank, or is a value present?"""

    ranks: list[Rank]
    levels: list[Levels]

    @property
    def parts(self) -> Sequence[Factor]:
        return *self.ranks, *self.levels

    @property
    def width(self) -> int:
        return _THRESHOLDS * len(self.ranks) + sum(one.width for one in self.levels)

    def encode(self, table: Rows) -> Coded:
        return Coded(self.answers(table).astype(np.float64))

    def answers(self, table: Rows) -> np.ndarray:
        def side_by_side() -> np.ndarray:
            ranks = np.array([rank.of(table) for rank in self.ranks]).reshape(-1, len(table)).T
            above = ranks[..., None] > np.arange(1, _THRESHOLDS + 1) / (_THRESHOLDS + 1)
            present = (one.encode(table).dense(one.width) > 0 for one in self.levels)
            return np.hstack([above.reshape(len(table), -1), *present])

        return table.kept(self, side_by_side)


@stored("forest")
@dataclass(frozen=True, eq=False)
class Forest(Factor):
    """A column for each leaf of each tree."""

    questions: Questions
    # For each tree, the question at each node, or −1. Node 1 is the root, and n has 2n and 2n + 1.
    asked: Floats

    @property
    def parts(self) -> Sequence[Factor]:
        return (self.questions,)

    @property
    def width(self) -> int:
        return self.asked.size

    @property
    def entries(self) -> int:
        return len(self.asked)

    def encode(self, table: Rows) -> Coded:
        def leaves() -> Coded:
            answers, asked = self.questions.answers(table), self.asked.ravel().astype(np.int64)
            starts, each = _LEAVES * np.arange(len(self.asked)), np.arange(len(table))[:, None]
            nodes = np.ones((len(table), len(starts)), np.int64)
            for _ in range(_DEPTH):
                questions = asked[starts + nodes]
                nodes = 2 * nodes + (answers[each, questions] & (questions >= 0))
            return Coded(np.full(nodes.shape, len(starts) ** -0.5), starts + nodes - _LEAVES)

        return table.kept(self, leaves)


def grow_tree(
    answers: np.ndarray, arm_of: Ints, gradient: Floats, curvature: Floats
) -> tuple[Ints, Floats]:
    """The questions of a tree whose leaves have a value for each arm, and each row's value.

    A node asks what lowers the loss most, to second order (Chen and Guestrin, 2016).
    """
    count, arms = len(arm_of), int(arm_of.max()) + 1
    asked, nodes, each = np.full(_LEAVES, -1), np.zeros(count, np.int64), np.arange(count)
    both, starts = np.c_[gradient, curvature].astype(np.float32).ravel(), np.arange(count + 1) * 2
    for width in 2 ** np.arange(_DEPTH):
        cells = (nodes * arms + arm_of)[:, None] + [0, width * arms]
        by_cell = scipy.sparse.csc_array((both, cells.ravel(), starts), (2 * width * arms, count))
        yes = (by_cell @ answers).reshape(2, width, arms, -1)
        whole = by_cell.sum(axis=1).reshape(2, width, arms, 1)
        kept, lost, before = (
            (sums[0] ** 2 / (np.abs(sums[1]) + _RIDGE)).sum(axis=1)
            for sums in (yes, whole - yes, whole)
        )
        gains = kept + lost - before
        asked[width : 2 * width] = np.where(
            gains.max(axis=1) > _LEAST_GAIN, gains.argmax(axis=1), -1
        )
        questions = asked[width + nodes]
        nodes = 2 * nodes + ((answers[each, questions] > 0) & (questions >= 0))
    cells = nodes * arms + arm_of
    return asked, (sums_by(cells, gradient) / (sums_by(cells, curvature) + _RIDGE))[cells]
