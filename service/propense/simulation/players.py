"""Runs the serving policies' own code on a batch of runs. A play takes one second."""

from typing import NamedTuple, Protocol

import numpy as np

from propense.simulation.contenders import Contender
from propense.simulation.environments import Environment
from propense.simulation.feedback import Delivered
from propense_policies.learners import learner_for
from propense_policies.rules.base import ArmStats, CountingPolicy, Floats, fading
from propense_policies.sampler import draw_each, with_floor
from propense_policies.visits import Feedback, Ints, Item, VisitBatch

# A model is refitted when its data has grown by one part in this many.
_GROWTH_PER_REFIT = 400
_REFITS_PER_HALF_LIFE = 20
_MOST_PLAYS_PER_REFIT = 1_000


class Choices(NamedTuple):
    arms: Ints  # (plays, runs)
    probabilities: Floats | None  # (plays, runs, arms), unless a quick draw did without them


class Player(Protocol):
    def stride(self, play: int) -> int:
        """How many plays to make from here before learning again."""

    def choose(self, plays: slice, random: np.random.Generator) -> Choices: ...

    def learn(self, plays: slice, feedback: list[Delivered]) -> None:
        """Moves on to the end of `plays`. A late reward is discounted as of its decision."""


class CountingPlayer:
    """Many runs at once, learning after every play."""

    def __init__(
        self, policy: CountingPolicy, contender: Contender, arms: int, runs: int, *, logged: bool
    ) -> None:
        self._policy, self._floor, self._half_life = policy, contender.floor, contender.half_life
        self._may_draw_quickly = contender.floor == 0 and not logged
        # With the runs adjacent in memory, sums and maxima over a few arms are much quicker.
        self._sums = np.zeros((3, arms, runs))

    def stride(self, play: int) -> int:
        return 1

    def choose(self, plays: slice, random: np.random.Generator) -> Choices:
        pulls, rewards, squares = self._sums
        stats = ArmStats.from_sums(pulls.T, rewards.T, squares.T, (0, 1))
        if self._may_draw_quickly and (arms := self._policy.quick_draw(stats, random)) is not None:
            return Choices(arms[None], None)
        probabilities = self._policy.probabilities(stats)
        if self._floor:
            probabilities = with_floor(probabilities, self._floor)
        return Choices(draw_each(probabilities, random)[None], probabilities[None])

    def learn(self, plays: slice, feedback: list[Delivered]) -> None:
        if self._half_life:
            self._sums *= fading(plays.stop - plays.start, self._half_life)
        for rows in feedback:
            cells = rows.arms * self._sums.shape[2] + rows.runs
            weights = _weights(rows, plays.stop, self._half_life)
            added = (rows.pulls, rows.rewards, rows.squares)
            for sums, values in zip(self._sums, added, strict=True):
                np.add.at(sums.reshape(-1), cells, values * weights)


class ContextualPlayer:
    """One run. It refits after every play at first, and less often as its data grows."""

    def __init__(self, contender: Contender, environment: Environment, visitors: Ints) -> None:
        self._learner = learner_for(contender.policy, contender.floor)
        self._half_life = contender.half_life
        items = [Item(arm, {}) for arm in environment.arms]
        self._visits = VisitBatch(
            environment.contexts, visitors[:, 0], items, np.arange(len(items))[None]
        )

    def stride(self, play: int) -> int:
        remembered = (self._half_life or np.inf) / _REFITS_PER_HALF_LIFE
        return 1 + int(min(play / _GROWTH_PER_REFIT, remembered, _MOST_PLAYS_PER_REFIT - 1))

    def choose(self, plays: slice, random: np.random.Generator) -> Choices:
        visits = self._visits.take(plays)
        shape = len(visits), 1, len(visits.items)
        probabilities = np.broadcast_to(self._learner.probabilities(visits)[:, None], shape)
        return Choices(draw_each(probabilities, random), probabilities)

    def learn(self, plays: slice, feedback: list[Delivered]) -> None:
        if self._half_life:
            self._learner.fade(float(fading(plays.stop - plays.start, self._half_life)))
        rows = Delivered._make(map(np.concatenate, zip(*feedback, strict=True)))
        visits, weights = self._visits, _weights(rows, plays.stop, self._half_life)
        sums = (values * weights for values in (rows.pulls, rows.rewards, rows.squares))
        self._learner.learn(
            Feedback(visits.contexts, visits.context_of[rows.plays], visits.items, rows.arms, *sums)
        )


def _weights(rows: Delivered, now: int, half_life: float | None) -> Floats | float:
    return fading((now - rows.plays).astype(np.float64), half_life) if half_life else 1.0
