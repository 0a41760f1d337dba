"""What each arm has been seen to earn, apart from what is assumed of it, and which one leads."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from propense.domain.experiment import ExperimentConfig
from propense.domain.stays import checksum
from propense.experiments.intervals import MISS_RATE, dispersions, mean_intervals
from propense.store.experiments.arm_stats import Totals
from propense.store.experiments.reading import Given, StoredExperiment
from propense_policies import ArmStats
from propense_policies.arrays import Floats, Ints
from propense_policies.reward_models.base import RewardModel
from propense_policies.reward_models.report import Effect
from propense_policies.rules.thompson import Thompson
from propense_policies.state.pending import unrewarded
from propense_policies.visits import Item, VisitBatch

IntervalMethod = Literal["range", "variance"]

_LEAST_PULLS = 0.5  # of an arm that counts as observed
_MOST_CONTENDERS = 500
_REPORTS_AT_ONCE = 500


class Observed(BaseModel):
    """An arm's real decisions: without initial counts, and without those that are pending.

    They are discounted by any half-life.
    """

    pulls: float
    mean: float
    low: float = Field(description="With `high`, a 95% interval that holds at every look.")
    high: float


class ArmReport(BaseModel):
    id: str
    pulls: int = Field(description="In all, with initial counts and those that are pending.")
    reward_sum: float
    mean: float = Field(description="Of all those pulls; 0 while the arm is unplayed.")
    low: float = Field(description="With `high`, that mean's 95% interval, by the range alone.")
    high: float
    observed: Observed | None
    initial_pulls: int = Field(description="Those that are from initial counts.")
    initial_reward_sum: float
    taught_pulls: int = Field(description="Those that are from a log. They count as observed.")
    pending: float = Field(description="About how many pulls may still get their reward.")
    assumed_mean: float | None = Field(
        description="With the initial counts, and as if it were always in the best slot."
    )
    probability: float | None = Field(
        description="Its chance in a request with no arms and no context. Null on a catalogue."
    )
    configured: bool = Field(description="False if it was removed, or came with a request.")
    effects: list[Effect] = Field(description="A linear model's strongest, for this arm.")


class Leader(BaseModel):
    """The arm that is likeliest to have the highest mean, of those observed and on offer."""

    arm: str
    chance: float = Field(description="That it has, under a flat prior. It is no test.")
    runner_up: str
    comparable: bool = Field(
        description="False if arms may have had different visitors: under a contextual policy, in "
        "shadow mode, or in a log that was taught."
    )
    proven: bool = Field(
        description="Whether the closed decisions prove it better than each other arm."
    )


class _Evidence:
    """Some arms' rewards, as the pulls and clicks that would tell as much."""

    def __init__(self, sums: Floats, config: ExperimentConfig) -> None:
        low, high = config.reward_range
        stats = ArmStats.from_sums(np.maximum(sums[0], 0), sums[1], sums[2], (low, high))
        self.pulls, self.is_seen = stats.pulls, stats.pulls >= _LEAST_PULLS
        self.means = stats.wins / np.maximum(stats.pulls, _LEAST_PULLS)
        self.dispersions = dispersions(stats, (config.default_reward - low) / (high - low))
        self._as_clicks = np.array([stats.pulls, stats.wins]) / self.dispersions

    def intervals(self, places: slice | Ints, miss_rate: float) -> tuple[Floats, Floats]:
        pulls, wins = self._as_clicks[:, places]
        return mean_intervals(pulls, wins, miss_rate)

    def chances_of_being_best(self, places: Ints) -> Floats:
        return Thompson().probabilities(ArmStats.of_clicks(*self._as_clicks[:, places]))


class Standing:
    """The figures of these arms, of which the configured ones come first."""

    def __init__(self, stored: StoredExperiment, arms: Sequence[str], given: Given) -> None:
        self._stored, self._arms, self._given = stored, arms, given
        counts, items = stored.counts, [Item(arm, {}) for arm in arms]
        assert counts.pending is not None
        config, default = stored.config, counts.default_reward
        initial = given.sums * counts.forgetting.weight(given.at_s, counts.now_s)
        own = counts.sums.take(counts.columns.of(items), axis=1) - initial
        self._pending = np.minimum(counts.pending.of(items), unrewarded(own, default))
        self._observed = _Evidence(own - np.outer([1, default, default**2], self._pending), config)
        # As a counting policy has them, which also allows for slots that are seen less.
        settled = counts.settled_sums(VisitBatch.among(items, [{}]))[..., 0]
        self._assumed = _Evidence(settled, config)
        self._has_slots = len(counts.by_slot.rows) > 1
        self._compared = _Evidence(settled - initial, config) if self._has_slots else self._observed
        is_scaled = (self._observed.dispersions < 1).any()
        self.method: IntervalMethod = "variance" if is_scaled else "range"

    def leader(self, beaten: Mapping[int, Collection[int]]) -> Leader | None:
        """`beaten` has the arms that each is proved better than, by their checksums."""
        config, compared = self._stored.config, self._compared
        offered = (set(config.arm_ids) or set(self._arms)).difference(config.blocked)
        places = np.flatnonzero(
            compared.is_seen & np.array([a in offered for a in self._arms], bool)
        )
        if len(places) < 2:
            return None
        lows, highs = compared.intervals(places, MISS_RATE / len(places))
        # Of very many arms, those that can hardly be the best are left out of the integral.
        contenders = np.union1d(np.argsort(-highs)[:_MOST_CONTENDERS], [lows.argmax()])
        chances = compared.chances_of_being_best(places[contenders])
        first, second = np.lexsort((-compared.means[places[contenders]], -chances.round(4)))[:2]
        best = contenders[first]
        arm = self._arms[places[best]]
        is_clear = set(map(checksum, offered - {arm})).issubset(beaten.get(checksum(arm), ()))
        given = self._given
        comparable = config.treats_visitors_alike and not (given.was_personal or given.taught.any())
        return Leader(
            arm=arm,
            chance=chances[first],
            runner_up=self._arms[places[contenders[second]]],
            comparable=comparable,
            proven=is_clear and comparable and not self._has_slots,  # Visibility is an estimate.
        )

    async def arm_reports(
        self, probabilities: Mapping[str, float], models: Sequence[RewardModel]
    ) -> list[ArmReport]:
        reports = []
        for start in range(0, len(self._arms), _REPORTS_AT_ONCE):
            reports += self._reports(slice(start, start + _REPORTS_AT_ONCE), probabilities, models)
            await asyncio.sleep(0)  # The worker has decisions to make too.
        return reports

    def _reports(
        self, some: slice, probabilities: Mapping[str, float], models: Sequence[RewardModel]
    ) -> list[ArmReport]:
        stored, arms = self._stored, self._arms[some]
        least, most = bounds = stored.config.reward_range

        def in_rewards(*shares: Floats) -> list[list[float]]:
            return [(least + (most - least) * one).tolist() for one in shares]

        pulls, sums = np.array([stored.arms.get(arm, Totals())[:2] for arm in arms]).T
        wins = ArmStats.from_sums(pulls, sums, sums, bounds).wins
        lows, highs = in_rewards(*mean_intervals(pulls, wins))
        seen, is_seen = self._observed.pulls[some], self._observed.is_seen[some]
        means, assumed, seen_lows, seen_highs = in_rewards(
            self._observed.means[some],
            self._assumed.means[some],
            *self._observed.intervals(some, MISS_RATE),
        )
        return [
            ArmReport(
                id=arm,
                pulls=round(pulls[at]),
                reward_sum=sums[at],
                mean=sums[at] / (pulls[at] or 1),
                low=lows[at],
                high=highs[at],
                observed=Observed(
                    pulls=seen[at], mean=means[at], low=seen_lows[at], high=seen_highs[at]
                )
                if is_seen[at]
                else None,
                initial_pulls=round(self._given.sums[0, some.start + at]),
                initial_reward_sum=self._given.sums[1, some.start + at],
                taught_pulls=round(self._given.taught[some.start + at]),
                pending=self._pending[some.start + at],
                assumed_mean=assumed[at] if self._assumed.is_seen[some.start + at] else None,
                probability=None if self._stored.config.catalogue else probabilities.get(arm, 0.0),
                configured=some.start + at < len(stored.config.arm_ids),
                effects=[one for model in models for one in model.effects_for(arm)],
            )
            for at, arm in enumerate(arms)
        ]
