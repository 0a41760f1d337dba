"""Bandit logs whose true lift is known, for benchmarks and tests."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense import Visits
from propense_policies import ArmStats
from propense_policies.arrays import Floats
from propense_policies.rules.thompson import Thompson
from propense_policies.sampler import draw_each, with_floor

_ROWS_PER_UPDATE = 5


def log_table(
    probabilities: Floats, arm: NDArray[np.int64], reward: Floats, **columns: object
) -> pa.Table:
    """Arms are named "0", "1" and so on."""
    rows, width = probabilities.shape
    names = pa.array([str(number) for number in range(width)])
    offsets = np.arange(0, rows * width + 1, width, dtype=np.int32)
    listed = pa.DictionaryArray.from_arrays(np.tile(np.arange(width, dtype=np.int32), rows), names)
    return pa.table(
        {
            "arms": pa.ListArray.from_arrays(offsets, listed),
            "probabilities": pa.ListArray.from_arrays(offsets, probabilities.ravel()),
            "arm": names.take(arm),
            "propensity": probabilities[np.arange(rows), arm],
            "reward": reward.astype(float),
            **columns,
        }
    )


def fixed_log(probabilities: Floats, rates: Floats, rows: int, seed: int) -> pa.Table:
    random = np.random.default_rng(seed)
    logged = np.tile(probabilities, (rows, 1))
    arm = draw_each(logged, random)
    return log_table(logged, arm, random.random(rows) < np.asarray(rates)[arm])


@dataclass(frozen=True)
class Setting:
    floor: float
    # From the share of the log that has gone by, to click rates by segment and arm.
    rates: Callable[[float], list[list[float]]]
    target_arms: tuple[int, ...] = (0,)  # by segment

    def target(self, visits: Visits) -> Floats:
        arms = [self.target_arms[int(context["segment"][1:])] for context in visits.contexts]
        return np.eye(len(visits.arms[0]))[arms]

    def logs(self, runs: int, rows: int, seed: int) -> Iterator[tuple[pa.Table, Floats, Floats]]:
        """Each log, with every row's importance weight and its true lift given the past."""
        random = np.random.default_rng(seed)
        rates = np.array([self.rates(row / rows) for row in range(rows)])
        _, segment_count, width = rates.shape
        segment = random.integers(segment_count, size=(runs, rows))
        logged, arm = np.empty((runs, rows, width)), np.empty((runs, rows), dtype=np.int64)
        reward = np.empty((runs, rows))
        stats = ArmStats.of_clicks(np.zeros((runs, width)), np.zeros((runs, width)))
        for start in range(0, rows, _ROWS_PER_UPDATE):
            now = np.arange(start, min(start + _ROWS_PER_UPDATE, rows))
            logged[:, now] = with_floor(Thompson().probabilities(stats), self.floor)[:, None]
            arm[:, now] = draw_each(logged[:, now], random)
            chance = rates[now, segment[:, now], arm[:, now]]
            reward[:, now] = random.random(chance.shape) < chance
            played = np.eye(width)[arm[:, now]]
            earned = played * reward[:, now, None]
            stats = ArmStats.of_clicks(
                stats.pulls + played.sum(axis=1), stats.wins + earned.sum(axis=1)
            )

        contexts = pa.array([f'{{"segment": "s{number}"}}' for number in range(segment_count)])
        for run in range(runs):
            target = np.eye(width)[np.array(self.target_arms)[segment[run]]]
            lifts = ((target - logged[run]) * rates[np.arange(rows), segment[run]]).sum(axis=1)
            weights = (target / logged[run])[np.arange(rows), arm[run]]
            table = log_table(
                logged[run], arm[run], reward[run], context=contexts.take(segment[run])
            )
            yield table, weights, lifts


SETTINGS = {
    "floor 0.001; rates .1 .3 .5": Setting(0.001, lambda _: [[0.1, 0.3, 0.5]]),
    "floor 0.001; rates .02 .05 .1": Setting(0.001, lambda _: [[0.02, 0.05, 0.1]]),
    "floor 0.05; rates .1 .3 .5": Setting(0.05, lambda _: [[0.1, 0.3, 0.5]]),
    "floor 0.05; rates .02 .05 .1": Setting(0.05, lambda _: [[0.02, 0.05, 0.1]]),
    "drift: the worst arm becomes the best": Setting(
        0.05, lambda time: [[0.1 + 0.4 * time, 0.3, 0.5 - 0.4 * time]]
    ),
    "context: the best arm for each of three segments": Setting(
        0.05, lambda _: [[0.5, 0.1, 0.2], [0.1, 0.4, 0.3], [0.1, 0.2, 0.6]], target_arms=(0, 1, 2)
    ),
    "a candidate equal to production": Setting(0.05, lambda _: [[0.1, 0.1, 0.1]]),
}
