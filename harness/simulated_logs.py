"""Bandit logs whose true lift is known, for benchmarks and tests."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense import Visits
from propense.evaluation.targets.function import PolicyFunction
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


def trial_log(
    champion: Floats, challenger: Floats, share: float, rates: Floats, random: np.random.Generator
) -> pa.Table:
    """Rows of a trial, with the service's columns for it. Each policy is (rows, arms)."""
    mixed = (1 - share) * champion + share * challenger
    arm, rows = draw_each(mixed, random), len(mixed)
    constants = {"policy": "thompson", "policy_parameters": "{}", "version": 1}
    constants |= {"challenger": '{"type": "uniform"}', "challenger_share": share}
    return log_table(
        mixed,
        arm,
        random.random(rows) < rates[arm],
        challenger_propensity=challenger[np.arange(rows), arm],
        **{name: pa.repeat(value, rows) for name, value in constants.items()},
        **dict.fromkeys(("model", "challenger_model"), pa.nulls(rows, pa.string())),
    )


def fixed_log(probabilities: Floats, rates: Floats, rows: int, seed: int) -> pa.Table:
    random = np.random.default_rng(seed)
    logged = np.tile(probabilities, (rows, 1))
    arm = draw_each(logged, random)
    return log_table(logged, arm, random.random(rows) < np.asarray(rates)[arm])


@dataclass(frozen=True)
class KnownLift:
    """A log, a target, and its true lift at each decision given the past."""

    table: pa.Table
    target: str | PolicyFunction
    lifts: Floats
    columns: dict[str, str] = field(default_factory=dict)
    reward_range: tuple[float, float] | None = None


def _two_arms(share: float, is_second: Floats, reward: Floats, **columns: object) -> pa.Table:
    logged = np.tile([1 - share, share], (len(reward), 1))
    return log_table(logged, is_second.astype(np.int64), reward, **columns)


def clicks(
    share: float, runs: int, rows: int, seed: int, rate: float = 0.03, lift: float = 0.0
) -> Iterator[KnownLift]:
    """An A/B test, in which the second arm has this share and this relative lift."""
    random = np.random.default_rng(seed)
    for _ in range(runs):
        is_second = random.random(rows) < share
        reward = random.random(rows) < rate * (1 + lift * is_second)
        truth = np.full(rows, (1 - share) * rate * lift)
        yield KnownLift(_two_arms(share, is_second, reward), "always:1", truth)


def users(count: int, keep_arms: bool, runs: int, rows: int, seed: int) -> Iterator[KnownLift]:
    """Users with rates of their own, some far busier than others, who come and go.

    Each likes one arm better, but the arms are equal over all the users who could have come.
    """
    random = np.random.default_rng(seed)
    for _ in range(runs):
        activity = random.lognormal(0, 1, count)
        user = random.choice(count, rows, p=activity / activity.sum())
        user = user[np.argsort(random.random(count)[user] + 0.3 * random.random(rows))]
        is_second = random.random(count)[user] < 0.5 if keep_arms else random.random(rows) < 0.5
        taste = random.uniform(-0.2, 0.2, count)[user] * (2 * is_second - 1)
        reward = random.random(rows) < random.beta(1, 3, count)[user] * (1 + taste)
        # With these three, it is taken for Propense's own log, whose rows each had a draw.
        own = {"slot": pa.nulls(rows), "source": ["drawn"] * rows, "shown": np.ones(rows, bool)}
        table = _two_arms(0.5, is_second, reward, unit=user, **({} if keep_arms else own))
        yield KnownLift(table, "always:1", np.zeros(rows), {"unit": "unit"} if keep_arms else {})


def keen_few(count: int, runs: int, rows: int, seed: int) -> Iterator[KnownLift]:
    """A few users make most of the clicks, and a tenth of the users keep the second arm."""
    random = np.random.default_rng(seed)
    for _ in range(runs):
        user = random.integers(count, size=rows)
        reward = random.random(rows) < random.beta(0.05, 1.5, count)[user]
        table = _two_arms(0.1, random.random(count)[user] < 0.1, reward, unit=user)
        yield KnownLift(table, "always:1", np.zeros(rows), {"unit": "unit"})


def revenue(share: float, lift: float, runs: int, rows: int, seed: int) -> Iterator[KnownLift]:
    """2% buy, or more by the lift, for a log-normal sum with a median of 40 and a cap of 5,000."""
    random = np.random.default_rng(seed)
    mean = 0.02 * np.minimum(random.lognormal(np.log(40), 1.3, 1_000_000), 5000).mean()
    for _ in range(runs):
        is_second = random.random(rows) < share
        buys = random.random(rows) < 0.02 * (1 + lift * is_second)
        reward = buys * np.minimum(random.lognormal(np.log(40), 1.3, rows), 5000)
        truth = np.full(rows, (1 - share) * lift * mean)
        yield KnownLift(_two_arms(share, is_second, reward), "always:1", truth, {}, (0, 5000))


@dataclass(frozen=True)
class Setting:
    floor: float
    # From the share of the log that has gone by, to click rates by segment and arm.
    rates: Callable[[float], list[list[float]]]
    target_arms: tuple[int, ...] = (0,)  # by segment

    def target(self, visits: Visits) -> Floats:
        arms = [self.target_arms[int(context["segment"][1:])] for context in visits.contexts]
        return np.eye(len(visits.arms[0]))[arms]

    def logs(self, runs: int, rows: int, seed: int) -> Iterator[KnownLift]:
        """Logs of Thompson sampling."""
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
            table = log_table(
                logged[run], arm[run], reward[run], context=contexts.take(segment[run])
            )
            yield KnownLift(table, self.target if segment_count > 1 else "always:0", lifts)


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
