"""Each arm's sums of pulls and rewards, which is all that a counting policy goes by."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from propense_policies.arrays import Floats, Ints, over_arms
from propense_policies.state.base import PolicyState
from propense_policies.state.columns import ArmColumns
from propense_policies.state.pending import unrewarded
from propense_policies.visits import Feedback, VisitBatch


@dataclass(frozen=True)
class ArmStats:
    """What the eligible arms have earned, with rewards scaled to [0, 1].

    The last axis runs over the arms. Any axes before it are independent problems.
    """

    pulls: Floats
    wins: Floats
    spread: Floats  # the sum of squared deviations from the arm's mean

    @classmethod
    def from_sums(
        cls, pulls: Floats, rewards: Floats, squares: Floats, reward_range: tuple[float, float]
    ) -> "ArmStats":
        low, high = reward_range
        spread = np.maximum(squares - rewards**2 / np.maximum(pulls, 1e-300), 0.0)
        if (low, high) != (0, 1):
            rewards, spread = (rewards - low * pulls) / (high - low), spread / (high - low) ** 2
        # Sums earned under an earlier, wider range can lie outside the present one.
        return cls(pulls, np.minimum(np.maximum(rewards, 0.0), pulls), spread)

    @classmethod
    def of_clicks(cls, pulls: Floats, wins: Floats) -> "ArmStats":
        return cls.from_sums(pulls, wins, wins, (0, 1))

    @property
    def means(self) -> Floats:
        """Each arm's mean reward: 0 if it is unplayed, and fading to 0 with its last pull."""
        return self.wins / np.maximum(self.pulls, 1.0)

    @property
    def total_pulls(self) -> Floats:
        return over_arms(self.pulls)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pulls.shape

    def take(self, rows: Ints, width: int) -> "ArmStats":
        return ArmStats(*(values[rows, :width] for values in (self.pulls, self.wins, self.spread)))


@dataclass(eq=False)
class ArmCounts(PolicyState):
    """The state of a counting policy.

    The service counts inside Redis instead, in the step that stores a decision, and hands the
    sums to `restore`. A test holds its Lua to this class.
    """

    uses_context = False

    columns: ArmColumns = field(default_factory=ArmColumns)
    # Rows of pulls, rewards and squared rewards.
    sums: Floats = field(default_factory=lambda: np.zeros((3, 1)))

    def add(self, feedback: Feedback) -> None:
        played = self.columns.of(feedback.items, add=True)[feedback.item_of]
        self.sums = self.columns.with_room(self.sums)
        for row, values in enumerate((feedback.pulls, feedback.rewards, feedback.squares)):
            np.add.at(self.sums[row], played, values)

    def restore(self, arms: Sequence[str], sums: Floats, as_of_s: Floats, now_s: float) -> None:
        """Advances to `now_s`, and replaces these arms' sums by those counted elsewhere."""
        self.advance(now_s)
        self.columns.add(arms)
        self.sums = self.columns.with_room(self.sums)
        if self.forgetting:
            sums = sums * self.forgetting.weight(np.minimum(as_of_s, self.now_s), self.now_s)
        # Release 0.1 could store negative pulls, which count as none.
        self.sums[:, [self.columns[arm] for arm in arms]] = sums * (sums[0] > 0)

    def fade(self, factor: float) -> None:
        self.sums *= factor

    def estimates(self, visits: VisitBatch) -> ArmStats:
        # With the visits adjacent in memory, sums and maxima over a few arms are much quicker.
        sums = self.sums.take(self.columns.of(visits.items).take(visits.candidates.T), axis=1)
        if self.pending and self.pending.total():
            waiting = self.pending.of(visits.items).take(visits.candidates.T)
            waiting = np.minimum(waiting, unrewarded(sums, self.default_reward))
            sums[0] -= waiting
            if self.default_reward:
                sums[1:] -= [self.default_reward * waiting, self.default_reward**2 * waiting]
        return ArmStats.from_sums(sums[0].T, sums[1].T, sums[2].T, self.reward_range)
