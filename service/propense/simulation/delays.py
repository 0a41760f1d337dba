"""What a policy is told of its plays, and when. A play takes one second."""

import math
from collections.abc import Sequence

import numpy as np

from propense_policies.arrays import Bounds, Floats, Ints
from propense_policies.visits import Features, Feedback, Item


class DelayedRewards:
    """Holds each reward back for its own geometric delay, of mean `delay` plays.

    As in the service, a pull counts at once at reward 0, and is corrected when its reward comes.
    A reward that comes after the `window` is lost.
    """

    def __init__(
        self,
        contexts: Sequence[Features],
        items: Sequence[Item],
        delay: float,
        reward_range: Bounds,
        random: np.random.Generator,
        window: float = math.inf,
    ) -> None:
        self._contexts, self._items, self._delay, self._random = contexts, items, delay, random
        self._low, self._width = reward_range[0], reward_range[1] - reward_range[0]
        self._waiting = np.empty((0, 4))  # each reward's play, context, item and amount
        self._count = 0
        self._window = window

    def feedback(self, start: int, context_of: Ints, item_of: Ints, rewards: Floats) -> Feedback:
        """All that becomes known during these plays, which are (plays, runs) from `start` on."""
        count, runs = rewards.shape
        plays = np.arange(start, start + count, dtype=np.float64).repeat(runs)
        context_of, item_of, pulls = context_of.ravel(), item_of.ravel(), np.ones(rewards.size)
        scaled = (rewards.ravel() - self._low) / self._width
        if not self._delay:
            sums = pulls, scaled, scaled**2
            return Feedback(self._contexts, context_of, self._items, item_of, *sums, plays)

        zero = -self._low / self._width
        still_away = self._delay / (1 + self._delay)
        fresh = np.array([plays, context_of, item_of, scaled]).T
        waits = self._random.random(rewards.size) < still_away ** (start + count - plays)
        earned = scaled != zero
        come = np.concatenate([self._take(1 - still_away**count), fresh[earned & ~waits]])
        self._keep(fresh[earned & waits])
        come = come[start + count - come[:, 0] <= self._window]
        played_at, (contexts, items), amounts = come.T[0], come.T[1:3].astype(np.int64), come.T[3]
        plays = np.concatenate([plays, played_at])
        return Feedback(
            self._contexts,
            np.concatenate([context_of, contexts]),
            self._items,
            np.concatenate([item_of, items]),
            np.concatenate([pulls, np.zeros(len(come))]),
            np.concatenate([zero * pulls, amounts - zero]),
            np.concatenate([zero**2 * pulls, amounts**2 - zero**2]),
            plays,
            ids=plays.astype(np.int64),  # A model that joins them plays one run at a time.
        )

    def _take(self, chance: float) -> Floats:
        """Removes the rewards that come now. A geometric delay has no memory, so any may."""
        taken_count = self._random.binomial(self._count, chance)
        places = self._random.choice(self._count, taken_count, replace=False)
        taken = self._waiting.take(places, axis=0)
        self._count -= taken_count
        # The last rows fill the holes, so the cost does not grow with the number waiting.
        stays = np.ones(taken_count, dtype=bool)
        stays[places[places >= self._count] - self._count] = False
        last = self._waiting[self._count : self._count + taken_count]
        self._waiting[places[places < self._count]] = last[stays]
        return taken

    def _keep(self, rows: Floats) -> None:
        end = self._count + len(rows)
        if end > len(self._waiting):
            self._waiting = np.resize(self._waiting, (2 * end, 4))
        self._waiting[self._count : end] = rows
        self._count = end
