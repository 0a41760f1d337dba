"""How much traffic a trial needs to show a lift in a rate, by each method.

It takes the two policies never to choose the same arm, as in an A/B test. Where they often agree,
the same overall lift shows sooner.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np
import scipy
from numpy.typing import NDArray

from propense.domain.errors import SetupError
from propense.evaluation.intervals.betting import Bets, is_above_zero
from propense.evaluation.intervals.normal import critical_value, sufficiency
from propense.evaluation.results import Method
from propense.evaluation.sums.variance import Powers
from propense_policies.arrays import Floats

POWER, _ALPHA = 0.8, 0.05
_TRIALS = 4000  # that are simulated
_LOOK_EVERY = 0.03  # of the decisions so far
_MOST_DECISIONS = 1e13


@dataclass(frozen=True)
class Need:
    """The decisions, and the days, after which a method has had an 80% chance to give a verdict."""

    decisions: int
    days: float | None


@dataclass(frozen=True)
class Plan:
    """What `propense plan --json` prints."""

    rate: float
    lift: float  # as a share of the rate
    challenger_rate: float
    share: float
    per_day: float | None
    power: float
    confidence: float
    methods: dict[Method, Need]


def plan(rate: float, lift: float, share: float, per_day: float | None) -> Plan:
    """The traffic that each method needs to show this lift. Raises SetupError."""
    other = rate * (1 + lift)
    for option, is_sound, advice in (
        ("--rate", 1e-9 <= rate < 1, "the champion's rate, above 0 and below 100%"),
        ("--lift", abs(lift) >= 1e-6, "a change to look for, such as 10%"),
        ("--lift", 0 < other < 1, "a change that leaves the rate above 0 and below 100%"),
        ("--share", 1e-6 <= share <= 1 - 1e-6, "the challenger's share, above 0 and below 100%"),
        ("--per-day", per_day is None or 1e-6 < per_day < math.inf, "a number above 0"),
    ):
        if not is_sound:
            raise SetupError(f"{option}: give {advice}")
    trial = _TwoRates(rate, other, share)
    needs = {}
    for method in get_args(Method):
        decisions = int(float(f"{trial.decisions_needed(method):.3g}"))
        needs[method] = Need(decisions, per_day and round(decisions / per_day, 2))
    return Plan(rate, lift, other, share, per_day, POWER, 1 - _ALPHA, needs)


class _TwoRates:
    """A trial's four outcomes: each policy's arm, with and without a reward."""

    def __init__(self, rate: float, other: float, share: float) -> None:
        self._chances = np.array([rate, 1 - rate, other, 1 - other]) * np.repeat(
            [1 - share, share], 2
        )
        self._excess, reward = np.repeat([-1, 1 / share - 1], 2), np.array([1.0, 0, 1, 0])
        # The bound that faces zero comes from the shortfalls if the lift is negative.
        self._reward = reward if other > rate else 1 - reward
        self._residual = self._reward - self._chances @ self._reward
        self._scores = self._excess * self._residual

    def decisions_needed(self, method: Method) -> float:
        lift = float(self._chances @ self._scores)
        deviation = math.sqrt(self._chances @ self._scores**2 - lift**2)
        reach = critical_value("fixed", _ALPHA, 1) * math.sqrt(self._variance(self._chances))
        once = float((reach + scipy.special.ndtri(POWER) * deviation) / lift) ** 2
        if once > _MOST_DECISIONS:
            raise SetupError(f"--lift: it would take over {_MOST_DECISIONS:,.0f} decisions to show")
        if method == "fixed":
            return max(once, self._least_for_normal)
        is_shown = self._by_bets if method == "exact" else self._by_variance
        random, counts = np.random.default_rng(0), np.zeros((_TRIALS, 4))
        decisions, step = 0, math.ceil(once / 20)
        # Only the trials that have had no verdict yet are kept.
        while len(counts) > (1 - POWER) * _TRIALS:
            counts = counts + random.multinomial(step, self._chances, len(counts))
            decisions += step
            counts, step = counts[~is_shown(counts, decisions)], math.ceil(decisions * _LOOK_EVERY)
        return decisions

    def _variance(self, shares: Floats) -> Floats:
        """The variance of a score as the normal methods take it, given the outcomes' shares."""
        own = shares @ self._scores**2 - (shares @ self._scores) ** 2
        return np.asarray(
            np.maximum(own, (shares @ self._excess**2) * (shares @ self._residual**2))
        )

    @cached_property
    def _least_for_normal(self) -> float:
        """The decisions below which the normal methods decline."""
        excess, residual = (Powers.of(one, self._chances) for one in (self._excess, self._residual))
        return 1 / sufficiency(excess, residual, 1)

    def _by_variance(self, counts: Floats, decisions: int) -> NDArray[np.bool_]:
        error = np.sqrt(self._variance(counts / decisions) * decisions)
        is_past = counts @ self._scores > critical_value("asymptotic", _ALPHA, decisions) * error
        return np.asarray(is_past & (decisions >= self._least_for_normal))

    def _by_bets(self, counts: Floats, decisions: int) -> NDArray[np.bool_]:
        return is_above_zero([counts @ wealth for wealth in self._log_wealths], _ALPHA / 2)

    @cached_property
    def _log_wealths(self) -> list[Floats]:
        """For the scores without and with a baseline: what each outcome adds, at each stake."""
        lift, level = float(self._chances @ self._scores), float(self._chances @ self._reward)
        least = min(-1.0, -float(self._excess.max()) * level)
        found = []
        for scores, bound in ((self._excess * self._reward, -1.0), (self._scores, least)):
            games = [Bets(guess=lift) for _ in scores]
            for game, score in zip(games, scores, strict=True):
                game.add(np.array([score]), bound, None)
            found.append(np.array([game.log_wealth() for game in games]).clip(-1e3))
        return found
