"""Each arm's sums of pulls and rewards, which is all that a counting policy goes by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from propense_policies import head_start
from propense_policies.arrays import Bounds, Floats, Ints, over_arms
from propense_policies.state.base import PolicyState
from propense_policies.state.columns import ArmColumns
from propense_policies.state.pending import unrewarded
from propense_policies.state.shifts import Shifts
from propense_policies.state.visibility import SlotSums
from propense_policies.visits import Feedback, Items, VisitBatch

_LOOKS = 80  # pulls from one look for a shift to the next, beside two for each arm


@dataclass(frozen=True)
class ArmStats:
    """What the eligible arms have earned, with rewards scaled to [0, 1].

    The last axis runs over the arms. Any axes before it are independent problems.
    """

    pulls: Floats
    wins: Floats
    spread: Floats  # the sum of squared deviations from the arm's mean
    # Once rates have shifted: the pulls and the wins, with the earlier ones at their present worth.
    after_shifts: Floats | None = None

    @classmethod
    def from_sums(
        cls, pulls: Floats, rewards: Floats, squares: Floats, reward_range: Bounds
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
        pulls, wins, spread = (one[rows, :width] for one in (self.pulls, self.wins, self.spread))
        shifted = None if self.after_shifts is None else self.after_shifts[:, rows, :width]
        return ArmStats(pulls, wins, spread, shifted)


@dataclass(eq=False)
class ArmCounts(PolicyState):
    """The state of a counting policy.

    The service counts inside Redis instead, in the step that stores a decision, and hands the
    sums to `restore`. Tests check that its Lua script agrees with this class.
    """

    uses_context = False

    columns: ArmColumns = field(default_factory=ArmColumns)
    # Rows of pulls, rewards and squared rewards.
    sums: Floats = field(default_factory=lambda: np.zeros((3, 1)))
    # The parts of `sums` that were not drawn at random: a head start's rows, then initial counts'.
    given: Floats | None = None
    by_slot: SlotSums = field(default_factory=SlotSums)
    shifts: Shifts = field(default_factory=Shifts)
    runs: int = 1  # that are independent. Each arm then has a column for each, side by side.
    _visibilities: Floats | None = None
    _trust: float | None = None
    _correction: Floats | None = None
    _watched: tuple[float, float] | None = None  # the pulls in all, and those of initial counts

    def add(self, feedback: Feedback) -> None:
        played = self.columns.of(feedback.items, add=True)[feedback.item_of]
        self.sums = self.columns.with_room(self.sums)
        for row, values in enumerate((feedback.pulls, feedback.rewards, feedback.squares)):
            np.add.at(self.sums[row], played, values)
            if feedback.is_head_start is not None:
                np.add.at(self._given()[row], played, values * feedback.is_head_start)
        self._trust = None
        if feedback.slots is not None:
            rows, self._visibilities = np.flatnonzero(feedback.slots), None
            sums = np.array([feedback.pulls[rows], feedback.rewards[rows]])
            self.by_slot.add(feedback.slots[rows].tolist(), played[rows], sums, self.sums.shape[1])

    def _given(self) -> Floats:
        """`given`, with a column for each that `sums` has."""
        self.given = np.zeros((6, 1)) if self.given is None else self.given
        if missing := self.sums.shape[1] - self.given.shape[1]:
            self.given = np.pad(self.given, ((0, 0), (0, missing)))
        return self.given

    def restore(
        self,
        arms: Sequence[str],
        sums: Floats,
        as_of_s: Floats,
        now_s: float,
        in_slots: Sequence[tuple[int, str, float, float]] = (),
        given: Floats | None = None,
    ) -> None:
        """Advances to `now_s`, and replaces these arms' sums by those counted elsewhere.

        Each of `in_slots` is a place in `arms`, a slot, and that arm's pulls and rewards there.
        """
        self.advance(now_s)
        self.columns.add(arms)
        self.sums = self.columns.with_room(self.sums)
        columns = np.array([self.columns[arm] for arm in arms], np.int64)
        # Release 0.1 could store negative pulls, which count as none.
        kept = 1.0 * (sums[0] > 0)
        if self.forgetting:
            kept *= self.forgetting.weight(np.minimum(as_of_s, self.now_s), self.now_s)
        self.sums[:, columns], self._trust, self._correction = sums * kept, None, None
        if given is not None and (self.given is not None or given.any()):
            self._given()[:, columns] = given * kept
        if arms and self.by_slot.rows:
            self.by_slot.widen(self.sums.shape[1])
            self.by_slot.sums[..., columns], self._visibilities = 0.0, None
        if in_slots:
            places, slots, *values = map(list, zip(*in_slots, strict=True))
            self.by_slot.add(slots, columns[places], kept[places] * values, self.sums.shape[1])

    def fade(self, factor: float) -> None:
        self.sums *= factor
        self.by_slot.sums *= factor
        if self.given is not None:
            self.given *= factor

    def visibilities(self) -> Floats:
        """How much each slot in `by_slot` is seen, as a share of the best slot."""
        if self._visibilities is None:
            (pulls, rewards, squares), default = self.sums, self.default_reward
            spread = (squares - 2 * default * rewards + default**2 * pulls).sum()
            usual = spread / max(np.abs(rewards - default * pulls).sum(), 1e-300)
            self._visibilities = self.by_slot.visibilities(default, usual if usual > 0 else 1.0)
        return self._visibilities

    def estimates(self, visits: VisitBatch) -> ArmStats:
        sums = self.settled_sums(visits)
        stats = ArmStats.from_sums(sums[0].T, sums[1].T, sums[2].T, self.reward_range)
        if self.shifts.mark is None or self.forgetting.half_life_s:
            return stats
        if self._correction is None or self._correction.shape[1] <= len(self.columns):
            correction = self.shifts.correction(self._watched_counts()[0]).reshape(2, -1)
            self._correction = np.pad(correction, ((0, 0), (1, 0)))
        more = self._correction[:, self.columns.of(visits.items)[visits.candidates]]
        pulls = np.maximum(stats.pulls + more[0], 0.0)
        return replace(stats, after_shifts=np.array([pulls, (stats.wins + more[1]).clip(0, pulls)]))

    def watch_for_shifts(self) -> bool:
        """Looks for a shift if enough pulls have come since the last look. Says if it found one."""
        pulls = float(self.sums[0].sum())
        initial = 0.0 if self.given is None else float(self.given[3].sum())
        if self._watched and self._watched[1] != initial:
            self.shifts.start_again()
        elif self._watched and pulls - self._watched[0] < _LOOKS * self.runs + 2 * len(
            self.columns
        ):
            return False
        if self.forgetting.half_life_s or not self.columns:
            return False
        self._watched, self._correction = (pulls, initial), None
        return self.shifts.watch(*self._watched_counts())

    def _watched_counts(self) -> tuple[Floats, Floats]:
        """The settled counts without any head start, as Shifts takes them, and what is pending."""
        arms = list(self.columns)
        sums = self.settled_sums(VisitBatch.among(Items(arms, [{}] * len(arms)), [{}]))[..., 0]
        if self.given is not None:
            sums -= self.trust() * self._given()[:3, 1 : len(arms) + 1]
        pending = self.pending.of_arms(arms) if self.pending else np.zeros(len(arms))
        return self._scaled(sums[:2]).reshape(2, -1, self.runs), pending.reshape(-1, self.runs)

    def _scaled(self, sums: Floats) -> Floats:
        """Rows of pulls and of rewards in turn, with the rewards as wins."""
        (low, high), scaled = self.reward_range, sums.copy()
        scaled[1::2] = (sums[1::2] - low * sums[::2]) / (high - low)
        return scaled

    def shift(self) -> dict[str, list[float]]:
        """For a store: the pairs of sums that Shifts has for each arm, and then its log odds."""
        assert self.shifts.mark is not None
        assert self.shifts.before is not None
        (low, high), sums = self.reward_range, np.vstack([self.shifts.mark, self.shifts.before])
        sums[1::2] = low * sums[::2] + (high - low) * sums[1::2]
        pairs = zip(self.columns, sums[..., 0].T.tolist(), strict=False)
        return {arm: [*own, self.shifts.log_odds.item()] for arm, own in pairs}

    def restore_shift(self, by_arm: Mapping[str, Sequence[float]]) -> None:
        sums = np.array([by_arm.get(arm, [0.0] * 7) for arm in self.columns]).T.reshape(7, -1, 1)
        both = np.split(self._scaled(sums[:6]), [2]) if by_arm else (None, None)
        self.shifts.log_odds = sums[6].min(axis=0, initial=0.0)
        (self.shifts.mark, self.shifts.before), self._correction = both, None

    def settled_sums(self, visits: VisitBatch) -> Floats:
        """The sums, by candidate and then by visit, less what is unseen, pending or not trusted."""
        # With the visits adjacent in memory, sums and maxima over a few arms are much quicker.
        columns = self.columns.of(visits.items).take(visits.candidates.T)
        sums, seen = self.sums.take(columns, axis=1), None
        if self.by_slot.rows:
            self.by_slot.widen(self.sums.shape[1])
            unseen = ((1 - self.visibilities()) @ self.by_slot.sums[0]).take(columns)
            seen = 1 - unseen / np.maximum(sums[0], 1e-300)
        if self.given is not None and self.trust() < 1:
            sums -= (1 - self.trust()) * self._given()[:3].take(columns, axis=1)
            sums[0] = np.maximum(sums[0], 0.0)
        if seen is not None:
            self._take_out(sums, (1 - np.maximum(seen, 0.0)) * sums[0])
        if self.pending and self.pending.total():
            waiting = self.pending.of(visits.items).take(visits.candidates.T)
            waiting = waiting if seen is None else waiting * seen
            self._take_out(sums, np.minimum(waiting, unrewarded(sums, self.default_reward)))
        return sums

    def trust(self) -> float:
        """What each pull of the head start counts for."""
        if self._trust is None:
            given, initial = np.split(self._given(), 2)
            drawn = self.sums - given - initial
            if self.pending:
                waiting = np.zeros(drawn.shape[1])
                waiting[list(self.columns.values())] = self.pending.of_arms(list(self.columns))
                self._take_out(drawn, np.minimum(waiting, unrewarded(drawn, self.default_reward)))
            pulls, rewards, squares = self.sums.sum(axis=1) / max(self.sums[0].sum(), 1e-300)
            self._trust = head_start.trust(given[:2], drawn[:2], pulls * squares - rewards**2)
        return self._trust

    def _take_out(self, sums: Floats, pulls: Floats) -> None:
        """Removes pulls that earned the default, since they say nothing of their arms."""
        sums[0] -= pulls
        if self.default_reward:
            sums[1:] -= [self.default_reward * pulls, self.default_reward**2 * pulls]
