"""Pulls whose rewards may still come, which count only in part (after Vernade et al., 2017).

A pull counts as the share of rewards that have come by its age. The rest of it is pending. Each
arm's recent pulls are kept as a few dozen cohorts, each a count and a mean time.

An arm whose rewards clearly come sooner or later than the others' goes by its own delays, or else a
slow arm would seem a poor one whenever it was played more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import nlargest

import numpy as np

from propense_policies.arrays import Floats, Ints, sums_by
from propense_policies.state.columns import ArmColumns
from propense_policies.state.delays import BINS, Arrivals, Delays, bins_of
from propense_policies.state.forgetting import Forgetting
from propense_policies.visits import Feedback, Item, ids_of

# The youngest cohort spans this part of the window. At MAX_COHORTS, those of a like age are
# merged into AGE_CLASSES, which grow geometrically. store/experiments/counts.lua does the same.
RESOLUTION = 1e-4
MAX_COHORTS = 32
AGE_CLASSES = 16
_GROWTH_PER_ESTIMATE = 1.02
_COHORT_BYTES = 16
_COMPARED_EVERY_S = 0.5
_MOST_WITH_OWN_DELAYS = 24  # of the arms with the most recent pulls


def unrewarded(sums: Floats, default: float) -> Floats:
    """The most pulls that can still have the default reward, given their three `sums`.

    Those are the number of pulls, the sum of their rewards, and the sum of the rewards' squares.
    """
    pulls, rewards, squares = sums
    if default:
        squares = squares - 2 * default * rewards + default**2 * pulls
        rewards = rewards - default * pulls
    return np.asarray(np.maximum(pulls - rewards**2 / np.maximum(squares, 1e-12), 0.0))


@dataclass(eq=False)
class Pending:
    """An experiment's delays, and how many of each arm's pulls are pending as of `now_s`.

    It is told of each pull and reward by `add`, or given what Redis has counted by `restore`.
    """

    window_s: float
    forgetting: Forgetting = field(default_factory=Forgetting)
    known_rate: float = 0.0  # of rewards, from before the experiment
    # Independent runs that share this object. It learns delays from as many rewards as one has.
    runs: int = 1
    delays: Delays = field(default_factory=Delays)
    now_s: float = 0.0
    stay_s: float = 0.0  # for which a sticky unit's repeats add to its draw's reward

    def __post_init__(self) -> None:
        self._columns = ArmColumns()
        # After `add`, all arms' cohorts share their times, and `_pulls` has a column for each arm.
        # After `restore`, `_pulls` has one column, and `_arm_of` gives each cohort's arm.
        self._times_s, self._pulls = np.zeros(0), np.zeros((0, 1))
        self._arm_of: Ints | None = None
        self._stored: dict[str, bytes] = {}
        self._own_delays: dict[str, tuple[bytes, float]] = {}
        self._own_arrivals: dict[str, Arrivals] | None = None
        self._compared_at_s = -math.inf
        self._rewards_seen = 0
        self._arrivals: tuple[Arrivals, float] | None = None
        self._by_column: Floats | None = None

    def of(self, items: Sequence[Item]) -> Floats:
        """Each item's pending pulls, discounted by any half-life."""
        return self._pending().take(self._columns.of(items))

    def of_arms(self, arms: Sequence[str]) -> Floats:
        return self._pending().take([self._columns.get(arm, 0) for arm in arms])

    def total(self) -> float:
        return float(self._pending().sum())

    def arrivals(self) -> Arrivals:
        if self._arrivals is None or self.delays.decisions > self._arrivals[1]:
            ages_s, pulls = self.now_s - self._times_s, self._pulls.sum(axis=1) / self.runs
            arrivals = self.delays.arrivals(
                self.window_s, ages_s, pulls, self.known_rate, self.stay_s
            )
            self._arrivals = arrivals, _GROWTH_PER_ESTIMATE * self.delays.decisions
        return self._arrivals[0]

    def have_come(self, items: Sequence[Item], times_s: Floats) -> Floats:
        """The share of rewards that have come, for a pull of each item at each of these times."""
        own = self._arrivals_by_arm()
        columns = [self._columns.get(arm, 0) for arm in ids_of(items)] if own else []
        return self._have_come(np.array(columns), times_s)

    def _have_come(self, columns: Ints | None, times_s: Floats) -> Floats:
        shares = self.arrivals().by(self.now_s - times_s)
        for arm, arrivals in self._arrivals_by_arm().items():
            rows = columns == self._columns[arm]
            shares[rows] = arrivals.by(self.now_s - times_s[rows])
        return shares

    def _arrivals_by_arm(self) -> dict[str, Arrivals]:
        """Those of the arms that differ from the rest."""
        if self._own_arrivals is None:
            self._own_arrivals, self._compared_at_s = {}, self.now_s
            if self._arm_of is not None and len(self._columns) > 1:
                recent = sums_by(self._arm_of, self._pulls[:, 0], len(self._columns) + 1)
                timed = (arm for arm in self._own_delays if arm in self._stored)
                for arm in nlargest(
                    _MOST_WITH_OWN_DELAYS, timed, lambda a: recent[self._columns[a]]
                ):
                    histogram, pulls = self._own_delays[arm]
                    own = Delays(np.frombuffer(histogram, "<u4").astype(np.float64), pulls)
                    times_s, counts = np.frombuffer(self._stored[arm], "<f8").reshape(-1, 2).T
                    if found := own.own_arrivals(self.arrivals(), self.now_s - times_s, counts):
                        self._own_arrivals[arm] = found
        return self._own_arrivals

    def _pending(self) -> Floats:
        if self._by_column is None:
            shares = self._times_s
            if len(shares):
                shares = 1 - self._have_come(self._arm_of, self._times_s)
            if self.forgetting:
                shares = shares * self.forgetting.weight(self._times_s, self.now_s)
            if self._arm_of is None:
                self._by_column = shares @ self._pulls
            else:
                pending = shares * self._pulls[:, 0]
                self._by_column = sums_by(self._arm_of, pending, len(self._columns) + 1)
        return self._by_column

    def restore(
        self,
        arms: Sequence[str],
        cohorts: Sequence[bytes],
        delays: Delays,
        now_s: float,
        own_delays: Sequence[tuple[bytes, float]] = (),
    ) -> None:
        """Replaces the delays, and these arms' cohorts, which are pairs of doubles: time, pulls.

        `own_delays` has each arm's histogram, in 32-bit counts, and the pulls that it is of.
        """
        self.delays, self.now_s = delays, now_s
        self._arrivals = self._by_column = None
        if not 0 <= now_s - self._compared_at_s < _COMPARED_EVERY_S:
            self._own_arrivals = None
        self._own_delays |= {a: own for a, own in zip(arms, own_delays, strict=False) if own[0]}
        for arm, packed in zip(arms, cohorts, strict=True):
            self._stored.pop(arm, None)
            if packed:
                self._stored[arm] = packed
        self._columns.add(self._stored)
        self._times_s, pulls = (
            np.frombuffer(b"".join(self._stored.values()), "<f8").reshape(-1, 2).T
        )
        self._pulls = pulls[:, None]
        counts = np.array([len(packed) // _COHORT_BYTES for packed in self._stored.values()], int)
        self._arm_of = np.array([self._columns[arm] for arm in self._stored], int).repeat(counts)
        is_over = self._times_s[counts.cumsum() - 1] < now_s - self.window_s - self.stay_s
        if is_over.any():
            entries = zip(self._stored.items(), is_over.tolist(), strict=True)
            self._stored = dict(entry for entry, over in entries if not over)

    def add(self, feedback: Feedback, now_s: float) -> None:
        """Notes the pulls as a cohort, and the delay of each reward that comes without its pull."""
        assert feedback.decided_at_s is not None
        self.now_s, self._by_column = now_s, None
        delays_s = now_s - feedback.decided_at_s[feedback.pulls == 0]
        sampled = delays_s[-self._rewards_seen % self.runs :: self.runs]
        self._rewards_seen += len(delays_s)
        self.delays.counts += np.bincount(bins_of(sampled), minlength=BINS)
        if not (count := float(feedback.pulls.sum())):
            return
        self.delays.decisions += count / self.runs
        played = self._columns.of(feedback.items, add=True)[feedback.item_of]
        self._pulls = self._columns.with_room(self._pulls)
        pulls = sums_by(played, feedback.pulls, self._pulls.shape[1])
        time_s = feedback.pulls @ feedback.decided_at_s / count
        if len(self._times_s) and time_s - self._times_s[-1] < RESOLUTION * self.window_s / 2:
            self._pulls[-1] += pulls
            self._times_s[-1] += (time_s - self._times_s[-1]) * count / self._pulls[-1].sum()
            return
        if len(self._times_s) >= MAX_COHORTS:
            self._merge_cohorts()
        self._times_s, self._pulls = (
            np.append(self._times_s, time_s),
            np.vstack([self._pulls, pulls]),
        )

    def _merge_cohorts(self) -> None:
        ages = (self.now_s - self._times_s) / (self.window_s + self.stay_s)
        classes = np.floor(AGE_CLASSES * np.log1p(ages / RESOLUTION) / np.log1p(1 / RESOLUTION))
        members = (np.unique(classes[ages < 1])[::-1, None] == classes).astype(np.float64)
        counts = self._pulls.sum(axis=1)
        self._times_s = members @ (counts * self._times_s) / (members @ counts)
        self._pulls = members @ self._pulls
