"""What a policy is told of its plays, and when."""

from typing import NamedTuple

import numpy as np

from propense_policies.rules.base import Floats
from propense_policies.visits import Ints

_WAITING = np.dtype([("play", "i8"), ("run", "i8"), ("arm", "i8"), ("reward", "f8")])


class Delivered(NamedTuple):
    """Flat rows to add to the arms' sums, with rewards scaled to [0, 1]."""

    plays: Ints  # when each decision was made
    runs: Ints
    arms: Ints
    pulls: Floats
    rewards: Floats
    squares: Floats


class Courier:
    """Delivers each reward after its own geometric delay, of mean `delay` plays.

    As in the service, a pull counts at once at reward 0, and is corrected when its reward comes.
    """

    def __init__(
        self, delay: float, reward_range: tuple[float, float], random: np.random.Generator
    ) -> None:
        self._delay, self._random = delay, random
        self._low, self._width = reward_range[0], reward_range[1] - reward_range[0]
        self._waiting = np.empty(0, _WAITING)
        self._count = 0

    def deliver(self, start: int, arms: Ints, rewards: Floats) -> list[Delivered]:
        """Takes the plays from `start` on, and gives all that is known by the end of them."""
        offsets, runs = np.indices(arms.shape).reshape(2, -1)
        plays, arms, pulls = start + offsets, arms.ravel(), np.ones(arms.size)
        scaled = (rewards.ravel() - self._low) / self._width
        if not self._delay:
            return [Delivered(plays, runs, arms, pulls, scaled, scaled**2)]

        zero = -self._low / self._width
        still_away = self._delay / (1 + self._delay)
        fresh = np.empty(arms.size, _WAITING)
        fresh["play"], fresh["run"], fresh["arm"], fresh["reward"] = plays, runs, arms, scaled
        waits = self._random.random(arms.size) < still_away ** (len(rewards) - offsets)
        earned = scaled != zero
        older = self._take(1 - still_away ** len(rewards))
        come = np.concatenate([older, fresh[earned & ~waits]])
        self._keep(fresh[earned & waits])
        corrections = np.zeros(len(come)), come["reward"] - zero, come["reward"] ** 2 - zero**2
        return [
            Delivered(plays, runs, arms, pulls, zero * pulls, zero**2 * pulls),
            Delivered(come["play"], come["run"], come["arm"], *corrections),
        ]

    def _take(self, chance: float) -> np.ndarray:
        """A geometric delay has no memory, so all waiting rewards are as likely to come next."""
        taken_count = self._random.binomial(self._count, chance)
        places = self._random.choice(self._count, taken_count, replace=False)
        taken = self._waiting[places]
        self._count -= taken_count
        # The last rows fill the holes, so the cost does not grow with the number waiting.
        stays = np.ones(taken_count, dtype=bool)
        stays[places[places >= self._count] - self._count] = False
        last = self._waiting[self._count : self._count + taken_count]
        self._waiting[places[places < self._count]] = last[stays]
        return taken

    def _keep(self, rows: np.ndarray) -> None:
        end = self._count + len(rows)
        if end > len(self._waiting):
            self._waiting = np.resize(self._waiting, 2 * end)
        self._waiting[self._count : end] = rows
        self._count = end
