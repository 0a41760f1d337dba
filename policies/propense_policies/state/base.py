"""What every kind of state does: it learns, forgets, and gives estimates for a policy to go by."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, Self

from propense_policies.arrays import Bounds, Floats, Ints
from propense_policies.reward_models.base import Predictions, RewardModel
from propense_policies.reward_models.report import ModelReport
from propense_policies.state.forgetting import Forgetting
from propense_policies.state.pending import Pending
from propense_policies.visits import Feedback, VisitBatch

_LONG_AGO_S = -1e18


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

    forgetting: Forgetting = field(default_factory=Forgetting)
    reward_range: Bounds = (0.0, 1.0)  # which estimates scale to [0, 1]
    default_reward: float = 0.0  # at which a pull is counted until its reward comes
    # If rewards come late: the pulls that may still get one, which estimates allow for.
    pending: Pending | None = None
    now_s: float = _LONG_AGO_S
    # The halvings that must be due before the state is faded. Set it where fading is slow.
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
        """Adds the feedback, which `learn` has already discounted."""

    @abstractmethod
    def fade(self, factor: float) -> None:
        """Makes all that was learned so far count for this much. At 0, only the prior is left."""

    @abstractmethod
    def estimates(self, visits: VisitBatch) -> Estimates:
        """What is known of the visits' candidates. Padding gets arbitrary numbers."""


class ContextualState(PolicyState):
    """A state that learns a reward model. Serving, simulation and evaluation ask it alike."""

    uses_context = True

    @property
    @abstractmethod
    def model(self) -> RewardModel | None:
        """The model of what has been learned, or None while there is nothing to fit one to."""

    @abstractmethod
    def estimates(self, visits: VisitBatch) -> Predictions: ...

    def estimated_rewards(self, visits: VisitBatch) -> Predictions:
        """The estimates, in proportion to rewards. Override it if they have another scale."""
        return self.estimates(visits)

    @abstractmethod
    def means(self, visits: VisitBatch) -> Floats:
        """Each candidate's expected reward, scaled from `reward_range` to [0, 1]."""

    @abstractmethod
    def explain(self) -> ModelReport: ...
