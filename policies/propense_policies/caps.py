"""Holds some arms to a share of the draws, and gives each to those whom it helps most.

A cap is a price on the arm's predicted reward, which rises until the policy wants no more than the
share. Whatever it still wants beyond the share is thinned away, and goes to its next choice.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from propense_policies.agent import Agent, LearningAgent
from propense_policies.arrays import NO_ARM, Floats
from propense_policies.slots import fill
from propense_policies.visits import Feedback, VisitBatch, ids_of

_MOST_CREDIT = 50.0  # draws
_PRICE_UNIT, _MOST_PRESSURE = 1e-4, 10.0
_STEP, _MOST_VISITS_PER_STEP = 0.02, 32


@dataclass
class Pace:
    """How one policy stands with one cap."""

    share: float
    credit: float = 0.0  # the draws that the arm has lately had less than its share
    pressure: float = 0.0

    @property
    def price(self) -> float:
        return _PRICE_UNIT * math.expm1(self.pressure)

    def note_draw(self, probability: float, draws: int = 1) -> None:
        """Counts a draw in which the policy gave the arm this probability. −1 takes it back."""
        self.credit = min(self.credit + draws * (self.share - probability), _MOST_CREDIT)

    def allowance(self, wanted: float, visits: int) -> float:
        """The draws that the arm may have in so many visits. What is `wanted` moves the price."""
        # Not every visit becomes a draw, so the aim goes by how the credit is doing.
        aim = self.share * 2 ** max(2 * self.credit / _MOST_CREDIT - 1, -2)
        step = (
            _STEP * min(visits, _MOST_VISITS_PER_STEP) * (wanted / visits - aim) / self.share**0.5
        )
        self.pressure = min(max(self.pressure + min(step, 1.0), 0.0), _MOST_PRESSURE)
        return self.share * visits + self.credit


@dataclass
class Capped:
    """An agent under caps. Its owner tells the `paces` of each draw."""

    agent: Agent
    floor: float
    paces: Mapping[str, Pace]

    def learn(self, feedback: Feedback, now_s: float) -> None:
        self.agent.learn(feedback, now_s)

    def probabilities(self, visits: VisitBatch) -> Floats:
        agent, shape = self._priced(), (len(visits), visits.candidates.shape[1])
        found = np.array(np.broadcast_to(agent.probabilities(visits), shape))
        candidates = np.broadcast_to(visits.candidates, shape)
        least = self.floor / (candidates != NO_ARM).sum(axis=1, keepdims=True)
        cuts, is_out = np.zeros(shape), candidates == NO_ARM
        for pace, is_arm in self._capped(visits):
            wanted, spare = float((found * is_arm).sum()), np.maximum(found - least, 0) * is_arm
            if (excess := wanted - pace.allowance(wanted, len(visits))) > 0 and spare.any():
                cuts += spare * min(excess / spare.sum(), 1.0)
                is_out = is_out | is_arm
        if len(rows := np.flatnonzero(cuts.any(axis=1) & ~is_out.all(axis=1))):
            order = np.argsort(is_out[rows], axis=1, kind="stable")
            others = np.take_along_axis(np.where(is_out, NO_ARM, candidates)[rows], order, 1)
            instead = np.zeros(order.shape)
            next_choice = agent.probabilities(replace(visits.take(rows), candidates=others))
            np.put_along_axis(instead, order, next_choice, 1)
            found[rows] += cuts[rows].sum(axis=1, keepdims=True) * instead - cuts[rows]
        return found

    def priorities(self, visits: VisitBatch, count: int, random: np.random.Generator) -> Floats:
        """For the slots of one page. A share is then of the pages that have the arm."""
        found = self._priced().priorities(visits, count, random)
        for pace, is_arm in self._capped(visits):
            for place in np.flatnonzero(is_arm[0]).tolist():
                wanted = float((fill(found, random) == place).any(axis=1).mean())
                is_barred = wanted * random.random(count) >= pace.allowance(wanted, 1)
                found[:, is_barred, place] = found[np.isfinite(found)].min() - 1
        return found

    def with_merits(self, visits: VisitBatch) -> tuple[Floats, Floats]:
        return self.probabilities(visits), self._priced().with_merits(visits)[1]

    def _priced(self) -> Agent:
        if not isinstance(self.agent, LearningAgent):
            return self.agent
        return replace(self.agent, prices={arm: pace.price for arm, pace in self.paces.items()})

    def _capped(self, visits: VisitBatch) -> list[tuple[Pace, np.ndarray]]:
        """Each cap, and where its arm is among the candidates."""
        ids = np.array([*ids_of(visits.items), None], object)[visits.candidates]
        return [(pace, ids == arm) for arm, pace in self.paces.items()]
