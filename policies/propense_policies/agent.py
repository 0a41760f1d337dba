"""The one interface through which serving, simulation and evaluation run a policy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from propense_policies.arrays import NO_ARM, Floats, Ints
from propense_policies.reward_models.base import Predictions
from propense_policies.rules.base import LearningPolicy
from propense_policies.sampler import draw_each, with_floor
from propense_policies.state.base import ContextualState, Estimates, PolicyState
from propense_policies.state.counts import ArmCounts
from propense_policies.state.forgetting import Forgetting
from propense_policies.visits import Feedback, VisitBatch, ids_of

# The most arms that a policy is given in one call. A quadrature takes hundreds of numbers for each.
ARMS_AT_ONCE = 8192


class Agent(Protocol):
    """A policy, its floor, and all that it knows."""

    def learn(self, feedback: Feedback, now_s: float) -> None:
        """Learns from these outcomes, and forgets as much as is due by this time."""

    def probabilities(self, visits: VisitBatch) -> Floats:
        """The probability of each candidate, floor included, and 0 for padding.

        The shape is (n, K), or (1, K) if they are the same for every visit.
        """

    def priorities(self, visits: VisitBatch, count: int, random: np.random.Generator) -> Floats:
        """Draws `count` priorities for each candidate, as (n, count, K), to fill slots with.

        Among any of the candidates, the highest is the policy's choice. Padding has −∞.
        """

    def with_merits(self, visits: VisitBatch) -> tuple[Floats, Floats]:
        """`probabilities`, and numbers that put all the candidates in the policy's order."""


@dataclass
class LearningAgent:
    """The agent of a policy that learns. Two agents can share one state."""

    policy: LearningPolicy
    floor: float
    state: PolicyState
    prices: Mapping[str, float] | None = None  # to take off some arms' predicted rewards

    @classmethod
    def new(cls, policy: LearningPolicy, floor: float, half_life_s: float | None = None) -> Self:
        """An agent that knows nothing yet, for rewards in [0, 1]."""
        return cls(policy, floor, policy.state_type(forgetting=Forgetting(half_life_s)))

    def learn(self, feedback: Feedback, now_s: float) -> None:
        if self.state.pending:
            self.state.pending.add(feedback, now_s)
        self.state.learn(feedback, now_s)
        if self.policy.follows_shifts and isinstance(self.state, ArmCounts):
            self.state.watch_for_shifts()

    def probabilities(self, visits: VisitBatch) -> Floats:
        return self._probabilities(visits, self._estimates(visits))

    def priorities(self, visits: VisitBatch, count: int, random: np.random.Generator) -> Floats:
        estimates = self._estimates(visits)
        if len(visits) == 1 and not visits.is_padded:
            only = np.zeros(1, np.int64)
            return self._priorities(estimates, only, estimates.shape[1], count, random)
        widths = np.broadcast_to((visits.candidates != NO_ARM).sum(axis=1), len(visits))
        result = np.full((len(visits), count, estimates.shape[1]), -np.inf)
        for width in set(widths.tolist()):
            rows = np.flatnonzero(widths == width)
            own = rows % estimates.shape[0]
            result[rows, :, :width] = self._priorities(estimates, own, width, count, random)
        return result

    def with_merits(self, visits: VisitBatch) -> tuple[Floats, Floats]:
        estimates = self._estimates(visits)
        return self._probabilities(visits, estimates), self.policy.merits(estimates)

    def _priorities(
        self, estimates: Estimates, rows: Ints, width: int, count: int, random: np.random.Generator
    ) -> Floats:
        drawn = self.policy.priorities(estimates.take(rows.repeat(count), width), random)
        drawn = np.array(drawn, float).reshape(len(rows), count, width)
        if isinstance(estimates, Predictions) and (plain := int(count * estimates.plain_share)):
            drawn[:, :plain] = estimates.mean[rows, None, :width]
        return drawn

    def draw(self, visits: VisitBatch, random: np.random.Generator) -> Ints:
        """Draws each visit's arm, as a place among its candidates, without giving a propensity."""
        estimates = self._estimates(visits)
        shape = len(visits), estimates.shape[1]
        plain = not (self.floor or visits.is_padded) and estimates.shape == shape
        if plain and (drawn := self.policy.quick_draw(estimates, random)) is not None:
            return drawn
        return draw_each(np.broadcast_to(self._probabilities(visits, estimates), shape), random)

    def _estimates(self, visits: VisitBatch) -> Estimates:
        if not (self.prices and isinstance(self.state, ContextualState)):
            return self.state.estimates(visits)
        found = self.state.estimated_rewards(visits)
        prices = np.array([self.prices.get(arm, 0.0) for arm in ids_of(visits.items)])
        return replace(found, mean=found.mean - prices[visits.candidates])

    def _probabilities(self, visits: VisitBatch, estimates: Estimates) -> Floats:
        """Calls the policy on rows with the same number of candidates, so it sees no padding."""
        count, widest = estimates.shape
        rows = row_of = np.arange(count)
        if count > 1 and not self.state.uses_context:  # The same candidates have the same answer.
            rows, row_of = visits.distinct_candidates
        if len(rows) == count and count * widest <= ARMS_AT_ONCE and not visits.is_padded:
            return self._floored(estimates)
        widths = np.broadcast_to((visits.candidates != NO_ARM).sum(axis=1), count)[rows]
        result = np.zeros((len(rows), widest))
        for width in np.unique(widths).tolist():
            alike, step = np.flatnonzero(widths == width), max(1, ARMS_AT_ONCE // width)
            for some in np.split(alike, range(step, len(alike), step)):
                result[some, :width] = self._floored(estimates.take(rows[some], width))
        return result[row_of]

    def _floored(self, estimates: Estimates) -> Floats:
        probabilities = self.policy.probabilities(estimates)
        return with_floor(probabilities, self.floor) if self.floor else probabilities
