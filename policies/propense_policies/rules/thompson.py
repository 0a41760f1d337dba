"""Beta-Bernoulli Thompson sampling (Thompson, 1933; Chapelle and Li, 2011, for sharpening)."""

from typing import Literal

import numpy as np
import scipy
from pydantic import Field

from propense_policies.arrays import Floats, Ints
from propense_policies.rules.base import CountingPolicy
from propense_policies.rules.quadrature import TAIL_DROP, alike_arms, chance_of_being_highest
from propense_policies.state.counts import ArmStats

_MANY_ARMS = 100


class Thompson(CountingPolicy):
    """Each arm with the chance that its Beta posterior is the highest."""

    follows_shifts = True

    type: Literal["thompson"] = "thompson"
    alpha: float = Field(default=1.0, ge=0.001, le=1e9, description="Prior wins.")
    beta: float = Field(default=1.0, ge=0.001, le=1e9, description="Prior losses.")
    sharpness: float = Field(
        default=1.0, gt=0, le=1000, description="How many times each observation counts."
    )

    def posterior(self, stats: ArmStats) -> tuple[Floats, Floats]:
        pulls, wins = (
            (stats.pulls, stats.wins) if stats.after_shifts is None else stats.after_shifts
        )
        return self.alpha + self.sharpness * wins, self.beta + self.sharpness * (pulls - wins)

    def priorities(self, stats: ArmStats, random: np.random.Generator) -> Floats:
        return random.beta(*self.posterior(stats))

    def quick_draw(self, stats: ArmStats, random: np.random.Generator) -> Ints | None:
        # With a smaller prior, draws round to 0 or 1 and tie.
        if min(self.alpha, self.beta) < 0.5:
            return None
        return np.asarray(self.priorities(stats, random).argmax(axis=-1))

    def probabilities(self, stats: ArmStats) -> Floats:
        a, b = self.posterior(stats)
        if a.ndim != 2 or len(a) == 1 or a.shape[1] < _MANY_ARMS:
            return _chance_of_highest_beta(a, b)
        # Of a large catalogue's arms, most have the same few pulls and wins as others.
        examples, copies, group_of = alike_arms(a, b)
        a, b = (np.take_along_axis(values, examples, axis=1) for values in (a, b))
        return np.take_along_axis(_chance_of_highest_beta(a, b, copies), group_of, axis=1)


def _chance_of_highest_beta(a: Floats, b: Floats, copies: Floats | None = None) -> Floats:
    # Past this count, rounding would swamp the log density.
    a, b = both = np.maximum(np.array([a, b]) * np.minimum(1.0, 1e11 / (a + b)), 0.001)
    # Which arm is highest is the same on any increasing scale. On asinh(logit(x)) every
    # Beta density is smooth and has short tails, even where it is unbounded in x.
    coefficients = np.ones((*a.shape, 4))
    coefficients[..., 0], coefficients[..., 1], coefficients[..., 2] = (
        a,
        b,
        -scipy.special.betaln(a, b),
    )

    def log_density(knots: Floats) -> Floats:
        logit = np.sinh(knots := knots[..., None, :])
        log_x = -np.logaddexp(0.0, -logit)
        terms = [log_x, log_x - logit, np.ones(knots.shape), np.log(np.cosh(knots))]
        return np.asarray(coefficients @ np.concatenate(terms, axis=-2))

    # The lower edge of Beta(a, b) mirrors the upper edge of Beta(b, a).
    edges = np.arcsinh(_upper_logit(both[::-1], both))
    return chance_of_being_highest(log_density, -edges[0], edges[1], copies)


def _upper_logit(a: Floats, b: Floats) -> Floats:
    """A logit above the mode at which the log density has fallen by TAIL_DROP or a little more.

    The fall is convex in the distance, so every Newton step lands on the safe side.
    """
    total = a + b
    mode = np.log(a / b)
    at_mode = total * np.log(total / b) - a * mode
    logit = mode + np.sqrt(2 * TAIL_DROP * total / (a * b))
    for _ in range(3):
        softplus = np.logaddexp(0.0, logit)
        fall = total * softplus - a * logit - at_mode
        logit = logit - (fall - TAIL_DROP) / (total * np.exp(logit - softplus) - a)
    return logit
