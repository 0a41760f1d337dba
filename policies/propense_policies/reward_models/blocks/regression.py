"""Logistic regression on blocks, for any reward: a quasi-likelihood with a normal prior."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from propense_policies.arrays import Floats
from propense_policies.reward_models.blocks.specs import BlockSpec, Design, FittedBlock
from propense_policies.reward_models.data import FittingData

_INTERCEPT_VARIANCE = 100.0
_CONJUGATE_STEPS = 20
_HALVINGS = 8
_LEAST_GAIN = 0.05  # in log likelihood, for another Newton step to be worth taking
_LEAST_DISPERSION_SHARE = 0.02


class Residuals(NamedTuple):
    """The derivatives of each example's log likelihood, at the present predictions."""

    gradient: Floats
    curvature: Floats
    noise: Floats  # what the gradient's square owes to single decisions


class Regression:
    """A model that is being fitted to a data set: its blocks, and each example's logit."""

    def __init__(self, data: FittingData, intercept: float | None = None) -> None:
        self.data = data
        self.blocks: dict[BlockSpec, FittedBlock] = {}
        self._designs: dict[BlockSpec, Design] = {}
        self._weights = data.weights
        mean = float((self._weights @ data.rewards + 1e-6) / (self._weights @ data.pulls + 2e-6))
        self.intercept = float(np.log(mean / (1 - mean))) if intercept is None else intercept
        self._is_binary = bool(np.allclose(data.squares, data.rewards))
        self.dispersion = self._most_dispersion = self._dispersion_at(
            np.full(len(data.pulls), mean)
        )
        self._move_to(np.full(len(data.pulls), self.intercept))

    def _dispersion_at(self, means: Floats) -> float:
        """The variance of rewards as a share of that of clicks with the same means."""
        squares = (self._weights * self.data.sampling) @ self.data.squared_errors(means)
        expected = self._weights @ (self.data.pulls * means * (1 - means))
        return max(float(squares / max(float(expected), 1e-300)), 1e-12)

    def renew_dispersion(self) -> None:
        """Allows for the noise that the model has explained. Clicks' is fixed by their mean."""
        if not self._is_binary:
            least = _LEAST_DISPERSION_SHARE * self._most_dispersion
            found = self._dispersion_at(scipy.special.expit(self.logits))
            self.dispersion = min(max(found, least), self._most_dispersion)
            self._move_to(self.logits)

    def _move_to(self, logits: Floats) -> None:
        self.logits = logits
        data, weights = self.data, self._weights / self.dispersion
        means = scipy.special.expit(logits)
        self.residuals = Residuals(
            weights * (data.rewards - data.pulls * means),
            weights * data.pulls * means * (1 - means),
            weights**2 * self.data.squared_errors(means),
        )

    def _loss(self, logits: Floats) -> float:
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        each = self.data.pulls * softplus - self.data.rewards * logits
        return float(self._weights @ each) / self.dispersion

    @property
    def entries(self) -> int:
        """The numbers that the blocks' designs hold."""
        return sum(design.values.size for design in self._designs.values())

    def design_of(self, spec: BlockSpec) -> Design:
        return self._designs.get(spec) or spec.design_of(self.data.contexts, self.data.arms)

    def residuals_without(self, spec: BlockSpec) -> Residuals:
        """The residuals as they would be without one of the blocks, to first order."""
        gradient, curvature, noise = self.residuals
        own = curvature * self._designs[spec].times(self.blocks[spec].weights.ravel())
        noise = noise + own * (2 * gradient + own) / self.data.pulls
        return Residuals(gradient + own, curvature, noise)

    def put(self, block: FittedBlock, design: Design | None = None) -> None:
        """Adds a block with the weights that it has."""
        self._designs[block.spec] = design = design or self.design_of(block.spec)
        self.blocks[block.spec] = block
        if block.weights.any():
            self._move_to(self.logits + design.times(block.weights.ravel()))

    def add(self, spec: BlockSpec, prior_variance: float, design: Design) -> None:
        """Adds a block, and moves its weights most of the way to their best."""
        gradient = design.sums(self.residuals.gradient)
        step = gradient / (design.sums(self.residuals.curvature, True) + 1 / prior_variance)
        change = design.times(step)
        # Columns that overlap would each take the whole step.
        penalty = float(step @ step) / prior_variance
        curvature = float(self.residuals.curvature @ change**2) + penalty
        length = float(gradient @ step / max(curvature, 1e-300))
        length *= self._backtracked(
            length * change, lambda part: (part * length) ** 2 * penalty / 2
        )
        block = FittedBlock.new(spec, prior_variance)
        self.put(replace(block, weights=length * step.reshape(spec.shape)), design)

    def remove(self, spec: BlockSpec) -> None:
        weights = self.blocks.pop(spec).weights.ravel()
        self._move_to(self.logits - self._designs.pop(spec).times(weights))

    def _backtracked(self, change: Floats, penalty: Callable[[float], float]) -> float:
        """The largest part of a change in the logits that lowers the loss: 1, a half, ... or 0."""
        present = self._loss(self.logits) + penalty(0.0)
        for part in 0.5 ** np.arange(_HALVINGS):
            if self._loss(self.logits + part * change) + penalty(part) <= present:
                return float(part)
        return 0.0

    def solve(self, steps: int) -> None:
        """Fits all the weights together, by Newton's method."""
        blocks = list(self.blocks.values())
        ones = Design.ones(len(self.logits))
        matrix = _side_by_side([ones, *(self._designs[block.spec] for block in blocks)])
        squared = matrix.power(2)
        sizes = [1, *(block.spec.width for block in blocks)]
        precision = 1 / np.repeat([_INTERCEPT_VARIANCE, *(b.prior_variance for b in blocks)], sizes)
        weights = np.concatenate([[self.intercept], *(block.weights.ravel() for block in blocks)])
        for _ in range(steps):
            gradient = self.residuals.gradient @ matrix - precision * weights
            diagonal = self.residuals.curvature @ squared + precision
            step = _newton_step(matrix, self.residuals.curvature, precision, diagonal, gradient)
            change = np.asarray(matrix @ step)

            def penalty(part: float, start: Floats = weights, step: Floats = step) -> float:
                return float(precision @ (start + part * step) ** 2 / 2)

            part = self._backtracked(change, penalty)
            weights = weights + part * step
            self._move_to(self.logits + part * change)
            if part * gradient @ step / 2 < _LEAST_GAIN:
                break
        variances = 1 / (self.residuals.curvature @ squared + precision)
        self.intercept, ends = float(weights[0]), np.cumsum(sizes)
        for block, start, end in zip(blocks, ends, ends[1:], strict=False):
            fitted, spread = (
                one[start:end].reshape(block.spec.shape) for one in (weights, variances)
            )
            self.blocks[block.spec] = replace(block, weights=fitted, variances=spread)


def _side_by_side(designs: Sequence[Design]) -> "scipy.sparse.csr_array[np.float64]":
    values = np.hstack([design.values for design in designs])
    places, entry, column = np.empty(values.shape, np.int32), 0, 0
    for design in designs:
        places[:, entry : entry + design.values.shape[1]] = design.places + column
        entry, column = entry + design.values.shape[1], column + design.width
    starts = np.arange(0, values.size + 1, entry, dtype=np.int32)
    return scipy.sparse.csr_array(
        (values.ravel(), places.ravel(), starts), shape=(len(values), column)
    )


def _newton_step(
    matrix: "scipy.sparse.csr_array[np.float64]",
    curvature: Floats,
    precision: Floats,
    diagonal: Floats,
    gradient: Floats,
) -> Floats:
    """Solves (Xᵀ C X + P) step = gradient roughly, by conjugate gradients.

    SciPy has them too, but loading its solvers would slow the start of every process.
    """
    transposed, step, left = matrix.T, np.zeros(len(gradient)), gradient
    direction = left / diagonal
    size = first_size = float(left @ direction)
    for _ in range(_CONJUGATE_STEPS):
        if size <= 1e-4 * first_size:
            break
        bent = transposed @ (curvature * (matrix @ direction)) + precision * direction
        length = size / float(direction @ bent)
        step, left = step + length * direction, left - length * bent
        earlier, size = size, float(left @ (left / diagonal))
        direction = left / diagonal + size / earlier * direction
    return step
