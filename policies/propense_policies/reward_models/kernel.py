"""The model for smooth functions of many numbers: a Gaussian process for each arm.

Each is a sum of bumps around some of the arm's examples, its landmarks, and is fitted to all of
them. This is the subset of regressors (Rasmussen and Williams, 2006, section 8.3).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from propense_policies.arrays import Floats, Ints, sums_by
from propense_policies.features.factors import Factor, Levels
from propense_policies.features.rows import Rows
from propense_policies.features.vectors import Components, Ranks
from propense_policies.reward_models.base import Predictions, RewardModel
from propense_policies.reward_models.blocks.candidates import Candidates
from propense_policies.reward_models.data import FittingData
from propense_policies.reward_models.report import ModelReport
from propense_policies.stored import stored
from propense_policies.visits import VisitBatch, ids_of

_MOST_ARMS, _MOST_NUMBERS, _MOST_COLUMNS = 128, 64, 96
_MOST_LANDMARKS, _LANDMARKS_PER_ARM, _MOST_VALUES = 4_096, 256, 100_000
_ROWS_PER_ARM = 8_000  # the latest
_TUNED_ARMS, _TUNED_ROWS = 8, 200
_SHARPNESSES = 0.5, 1.5, 4.0  # of a bump, where two contexts are usually 1 apart
_NOISES = 0.03, 0.1, 0.3, 1.0, 3.0, 10.0
_QUARTERS = -0.87, 0.01, 0.87  # of a standardised rank; they also part 0 from 1
_FAR = 1e3
_DOUBT = 0.7  # Examples at some distance tell more than their nearness alone allows for.
_VISITS_AT_ONCE = 256


@stored("space")
@dataclass(frozen=True, eq=False)
class Space:
    """Where contexts lie: the columns of some factors, each stretched by how much it matters."""

    factors: list[Factor]
    scales: Floats

    def points(self, contexts: Rows) -> np.ndarray:
        columns = [one.encode(contexts).dense(one.width) for one in self.factors]
        points = np.hstack([np.zeros((len(contexts), 0)), *columns]) * self.scales
        return np.asarray(points, np.float32)


class _Arm(NamedTuple):
    """One arm's examples."""

    rows: Ints
    weights: Floats
    excess: Floats  # their rewards, less the overall mean


@stored("kernel")
@dataclass(frozen=True, eq=False)
class Kernel(RewardModel):
    """It needs few examples where like contexts earn alike, and knows nothing of arms' features."""

    space: Space
    noise: float  # the variance of a reward, over that of a bump's height
    spread: float  # the deviation of a bump's height
    overall: float
    arms: list[str]
    levels: Floats  # each arm's mean reward far from any example
    counts: Floats  # of the examples that each of its landmarks stands for
    # For each arm and landmark. An arm with fewer is padded with ones that are far from anything.
    landmarks: Floats
    heights: Floats
    ids: list[int]  # of the examples that are landmarks

    @classmethod
    def suits(cls, data: FittingData) -> bool:
        numbers = sum(one.width for one in _factors(data) if not isinstance(one, Levels))
        return numbers > 1 and len(set(data.arms.ids)) <= _MOST_ARMS

    @classmethod
    def fit(cls, data: FittingData, earlier: Self | None) -> Self:
        arms = _by_arm(data)[1]
        space = _stretched(_factors(data), data.contexts, arms)
        sharpness, noise = _tuned(space.points(data.contexts), arms)
        return cls._solved(data, replace(space, scales=space.scales * sharpness**0.5), noise)

    def updated(self, data: FittingData) -> Self:
        return self._solved(data, self.space, self.noise)

    @classmethod
    def _solved(cls, data: FittingData, space: Space, noise: float) -> Self:
        (overall, arms), points = _by_arm(data), space.points(data.contexts)
        room = min(_MOST_LANDMARKS, _MOST_VALUES // max(points.shape[1], 1)) // len(arms)
        most = min(room, _LANDMARKS_PER_ARM, max(len(arm.rows) for arm in arms.values()))
        landmarks = np.full((len(arms), most, points.shape[1]), _FAR)
        heights, (levels, counts, errors) = np.zeros((len(arms), most)), np.zeros((3, len(arms)))
        ids: list[int] = []
        for at, arm in enumerate(arms.values()):
            count = min(most, len(arm.rows))
            chosen = np.linspace(0, len(arm.rows) - 1, count).astype(np.int64)
            solved, errors[at] = _heights(points[arm.rows], chosen, arm, noise)
            landmarks[at, :count], heights[at, :count] = points[arm.rows[chosen]], solved[:-1]
            levels[at], counts[at] = overall + solved[-1], arm.weights.sum() / count
            ids += data.ids[arm.rows[chosen]].tolist()
        variance = errors.sum() / sum(arm.weights.sum() for arm in arms.values())
        spread = float(max(variance / noise, 1e-12) ** 0.5)
        of_arms = list(arms), levels, counts, landmarks, heights
        return cls(space, noise, spread, overall, *of_arms, ids)

    @cached_property
    def _compact(self) -> tuple[np.ndarray, np.ndarray, dict[str, int]]:
        landmarks = self.landmarks.reshape(self.heights.size, -1).astype(np.float32)
        return landmarks, self.heights.astype(np.float32), {a: n for n, a in enumerate(self.arms)}

    def predict(self, visits: VisitBatch) -> Predictions:
        (landmarks, heights, places), points = self._compact, self.space.points(visits.rows)
        # The last column is for any arm that has no examples.
        means = np.full((len(points), len(self.arms) + 1), self.overall)
        near = np.zeros(means.shape)
        for start in range(0, len(points), _VISITS_AT_ONCE):
            some = slice(start, start + _VISITS_AT_ONCE)
            bumps = _nearness(points[some], landmarks).reshape(-1, *heights.shape)
            means[some, :-1] = self.levels + np.vecdot(bumps, heights)
            near[some, :-1] = self.counts * np.vecdot(bumps, bumps)
        # The exact variance costs the square of the landmarks, so it goes by the examples nearby.
        deviations = _DOUBT * self.spread / np.sqrt(1 + near / self.noise)
        columns = np.array([places.get(arm, -1) for arm in ids_of(visits.items)])[visits.candidates]
        each = np.arange(len(points))[:, None]
        return Predictions(means[each, columns].clip(0, 1), deviations[each, columns], 0.0)

    @property
    def weight_count(self) -> int:
        return self.heights.size

    def values(self) -> set[Any]:
        return {*self.ids, *(value for factor in self.space.factors for value in factor.values())}

    def explain(self) -> ModelReport:
        fields = {name for factor in self.space.factors for name in factor.fields}
        return ModelReport(kind="kernel", context_fields=sorted(fields))


def _nearness(points: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    exponents = (2 * points) @ landmarks.T
    exponents -= np.vecdot(points, points)[:, None]
    exponents -= np.vecdot(landmarks, landmarks)
    # Numbers that are nearly too small to hold are very slow to work with.
    return np.asarray(np.exp(exponents.clip(-30, 0, out=exponents), out=exponents))


def _heights(points: np.ndarray, chosen: Ints, arm: _Arm, noise: float) -> tuple[Floats, float]:
    """The height of each bump and then the arm's level, and the squared error that they leave."""
    bumps, roots = _nearness(points, points[chosen]), np.sqrt(arm.weights)
    design, wanted = np.c_[bumps, np.ones(len(bumps))] * roots[:, None], arm.excess * roots
    prior = scipy.linalg.block_diag(bumps[chosen] + 1e-3 * np.eye(len(chosen)), np.eye(1))
    solved = np.linalg.solve(design.T @ design + noise * prior, wanted @ design)
    return solved.astype(np.float64), float(wanted @ (wanted - design @ solved))


def _by_arm(data: FittingData) -> tuple[float, dict[str, _Arm]]:
    """The mean reward, and the examples of the latest arms."""
    weights = data.weights * data.pulls
    overall = float(data.weights @ data.rewards / weights.sum())
    places = {arm: at for at, arm in enumerate(dict.fromkeys(reversed(data.arms.ids)))}
    place_of, arms = np.array(list(map(places.get, data.arms.ids))), {}
    for arm, at in list(places.items())[:_MOST_ARMS]:
        rows = np.flatnonzero(place_of == at)[-_ROWS_PER_ARM:]
        arms[arm] = _Arm(rows, weights[rows], data.rewards[rows] / data.pulls[rows] - overall)
    return overall, arms


def _factors(data: FittingData) -> list[Factor]:
    """The numbers, or else their components, and then as many categories as there is room for."""
    side = Candidates.of(data).context
    factors: list[Factor] = [Ranks(side.ranks)] if 0 < len(side.ranks) <= _MOST_NUMBERS else []
    known = {name for factor in factors for name in factor.fields}
    others = [one for one in side.factors if isinstance(one, Components | Levels)]
    for factor in sorted(others, key=lambda one: (isinstance(one, Levels), one.width)):
        has_room = sum(one.width for one in factors) + factor.width <= _MOST_COLUMNS
        if has_room and known.isdisjoint(factor.fields):
            factors.append(factor)
            known.update(factor.fields)
    return factors


def _stretched(factors: list[Factor], contexts: Rows, arms: dict[str, _Arm]) -> Space:
    """Scales each column by how much of the rewards its quarters explain, beyond chance."""
    width = sum(one.width for one in factors)
    points, explained = Space(factors, np.ones(width)).points(contexts), np.zeros(width)
    for rows, weights, excess in arms.values():
        cells = (np.digitize(points[rows], _QUARTERS) + 4 * np.arange(width)).ravel()
        residuals = excess - weights @ excess / weights.sum()
        sums, sizes = (
            sums_by(cells, one.repeat(width), 4 * width).reshape(width, 4)
            for one in (weights * residuals, weights)
        )
        by_chance = weights @ residuals**2 / weights.sum() * ((sizes > 0).sum(axis=1) - 1)
        explained += (sums**2 / (sizes + 1e-9)).sum(axis=1) - by_chance
    explained = np.maximum(explained, 0) + 0.01 * explained.max(initial=0) + 1e-9
    return Space(factors, np.sqrt(explained / explained.sum() / (2 * points.var(axis=0) + 0.05)))


def _tuned(points: np.ndarray, arms: dict[str, _Arm]) -> tuple[float, float]:
    """The sharpness and the noise that best predict each of some examples from the others."""
    errors = np.zeros((len(_SHARPNESSES), len(_NOISES)))
    busiest = sorted(arms.values(), key=lambda arm: -len(arm.rows))[:_TUNED_ARMS]
    for (rows, _, excess), (at, sharpness) in product(busiest, enumerate(_SHARPNESSES)):
        some = slice(None, None, len(rows) // _TUNED_ROWS + 1)
        scaled = points[rows[some]].astype(np.float64) * sharpness**0.5
        values, vectors = np.linalg.eigh(_nearness(scaled, scaled) + 1)
        inverses = 1 / (values[:, None] + _NOISES)
        misses = vectors @ (inverses * (excess[some] @ vectors)[:, None]) / (vectors**2 @ inverses)
        errors[at] += (misses**2).sum(axis=0)
    best = np.unravel_index(errors.argmin(), errors.shape)
    return _SHARPNESSES[best[0]], _NOISES[best[1]]
