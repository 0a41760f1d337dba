"""What every kind of state does: it learns, forgets, and gives estimates for a policy to go by."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np

from propense_policies.arrays import Floats, Ints
from propense_policies.visits import Feedback, VisitBatch

_LONG_AGO_S = -1e18


@dataclass(frozen=True)
class Forgetting:
    """How fast what was learned fades. A new half-life applies from the time of the change."""

    half_life_s: float | None = None
    # The half-lives that held before, oldest first, each after the time at which it ended.
    earlier: tuple[tuple[float, float], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.half_life_s or self.earlier)

    def halvings(self, since_s: Floats | float, now_s: float) -> Floats:
        """The half-lives that pass from each time until now; negative for a later time."""
        if not self.earlier:
            return np.asarray((now_s - since_s) / (self.half_life_s or math.inf))
        total, start_s = np.zeros(()), -math.inf
        for end_s, half_life_s in (*self.earlier, (math.inf, self.half_life_s or math.inf)):
            within_s = min(max(now_s, start_s), end_s) - np.clip(since_s, start_s, end_s)
            total, start_s = total + within_s / half_life_s, end_s
        return total

    def weight(self, since_s: Floats | float, now_s: float) -> Floats:
        """How much an observation from each time counts now."""
        return np.exp2(-self.halvings(since_s, now_s))


class Estimates(Protocol):
    """What a state knows of each candidate: arrays of (n, K), or (1, K) if the visits are alike."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def take(self, rows: Ints, width: int) -> Self:
        """These rows' first `width` candidates."""


@dataclass(kw_only=True, eq=False)
class PolicyState(ABC):
    """What a policy has learned, discounted as of `now_s`. All forgetting happens here."""

    uses_context: ClassVar[bool]

    forgetting: Forgetting = Forgetting()
    reward_range: tuple[float, float] = (0.0, 1.0)  # which estimates scale to [0, 1]
    now_s: float = _LONG_AGO_S
    # For a state that is dear to fade: the halvings that must be due before it is faded.
    least_fade: float = 0.0

    def advance(self, now_s: float) -> None:
        """Moves the clock forward, forgetting on the way."""
        if self.forgetting and (due := float(self.forgetting.halvings(self.now_s, now_s))) > 0:
            if due <= self.least_fade and self.forgetting.half_life_s:
                return
            self.fade(2.0**-due)
        self.now_s = max(self.now_s, now_s)

    def learn(self, feedback: Feedback, now_s: float = 0.0) -> None:
        """Advances to `now_s`, and adds the feedback, discounted as of its decisions."""
        self.advance(now_s)
        if self.forgetting:
            assert feedback.decided_at_s is not None
            feedback = feedback.weighted(self.forgetting.weight(feedback.decided_at_s, self.now_s))
        self.add(feedback)

    @abstractmethod
    def add(self, feedback: Feedback) -> None:
        """Adds the feedback as it is."""

    @abstractmethod
    def fade(self, factor: float) -> None:
        """Makes all that was learned so far count for this much. At 0, only the prior is left."""

    @abstractmethod
    def estimates(self, visits: VisitBatch) -> Estimates:
        """What is known of the visits' candidates. Padding gets arbitrary numbers."""
