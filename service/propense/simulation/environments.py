"""What a policy plays against. Arrays of plays are shaped (plays, runs)."""

from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from propense.domain.errors import SetupError
from propense.log.read.labelled import read_labelled
from propense.simulation.limits import ARMS, MAGNITUDE, require_within
from propense_policies.arrays import Bounds, Floats, Ints
from propense_policies.visits import Features

# Clipping noise at this many deviations moves a mean by less than 1e-5 of one.
_NOISE_REACH = 4


class Stream(IntEnum):
    """The uses of random numbers in a run. Each has its own stream, so none disturbs another."""

    SHUFFLE = 0
    CHOICES = 1
    REWARDS = 2
    DELAYS = 3


def generator(seed: int, stream: Stream, run: int) -> np.random.Generator:
    """A random stream that depends on the seed and the run, never on which policies play."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, run)))


class Payoff(NamedTuple):
    """What some plays earned, and what they were expected to lose."""

    rewards: Floats
    regrets: Floats  # the best arm's mean less the played arm's, so 0 for any best arm


class Environment(Protocol):
    """Visitors, and arms whose mean rewards are known."""

    arms: list[str]
    contexts: Sequence[Features]
    reward_range: Bounds
    horizon: int
    description: str

    def visitors(self, seed: int, runs: range) -> Ints:
        """Each play's position in `contexts`."""

    def pay(self, plays: slice, visitors: Ints, arms: Ints, random: np.random.Generator) -> Payoff:
        """What the chosen `arms` earn in these plays."""

    def means(self, plays: slice, visitors: Ints) -> Floats:
        """Each arm's mean reward in these plays of one run."""


class Arms:
    """Bernoulli arms, or Gaussian ones if there is `noise`. They are named 0, 1 and so on.

    The means move to `means_after` over `change_over` plays, centred on the middle of the horizon.
    """

    def __init__(
        self,
        means: Sequence[float],
        horizon: int,
        *,
        noise: float | None = None,
        means_after: Sequence[float] | None = None,
        change_over: int = 0,
    ) -> None:
        after = means if means_after is None else means_after
        require_within("the number of arms in --means", len(means), 2, ARMS)
        if len(after) != len(means):
            raise SetupError(f"--means-after: expected {len(means)} means, as in --means")
        if change_over and means_after is None:
            raise SetupError("--change-over needs --means-after, the means to change to")
        require_within("--change-over", change_over, 0, max(horizon, 0))
        low, high = (0.0, 1.0) if noise is None else (-MAGNITUDE, MAGNITUDE)
        hint = "; for other rewards than 0 and 1, add --noise SD" if noise is None else ""
        for option, listed in (("--means", means), ("--means-after", after)):
            for mean in listed:
                require_within(f"each of {option}", mean, low, high, hint)
        self.description = f"{len(means)} Bernoulli arms with means {_listed(means)}"
        if noise is not None:
            require_within("--noise", noise, 1 / MAGNITUDE, MAGNITUDE)
            # The range holds 0, which is what a pull counts as until its reward comes.
            low = min(0.0, min(*means, *after) - _NOISE_REACH * noise)
            high = max(0.0, max(*means, *after) + _NOISE_REACH * noise)
            self.description = (
                f"{len(means)} Gaussian arms with noise {noise:g} and means {_listed(means)}"
            )
        if means_after is not None:
            when = f"over the middle {change_over:,} plays" if change_over else "midway"
            self.description += f", changing {when} to {_listed(after)}"
        self.arms = [str(position) for position in range(len(means))]
        self.contexts: Sequence[Features] = [{}]
        self.reward_range, self.horizon = (low, high), horizon
        self._before, self._change = np.array(means), np.subtract(after, means)
        self._noise, self._change_over = noise, change_over

    def visitors(self, seed: int, runs: range) -> Ints:
        return np.broadcast_to(np.int64(0), (self.horizon, len(runs)))

    def means(self, plays: slice, visitors: Ints) -> Floats:
        past_middle = np.arange(plays.start, plays.stop) + 0.5 - self.horizon / 2
        changed = 0.5 + past_middle / (self._change_over or 0.5)
        return np.asarray(self._before + changed.clip(0, 1)[:, None] * self._change)

    def pay(self, plays: slice, visitors: Ints, arms: Ints, random: np.random.Generator) -> Payoff:
        means = self.means(plays, visitors)
        chosen = means[np.arange(len(means))[:, None], arms]
        if self._noise is None:
            rewards = (random.random(arms.shape) < chosen).astype(np.float64)
        else:
            rewards = random.normal(chosen, self._noise).clip(*self.reward_range)
        return Payoff(rewards, means.max(axis=1, keepdims=True) - chosen)


class Dataset:
    """A labelled table: a row is a visitor, the classes are the arms, and the right one earns 1."""

    def __init__(self, path: Path, label: str, horizon: int | None = None) -> None:
        table = read_labelled(path, label)
        rows = len(table.labels)
        what = f"{path}: the number of classes in the column {label!r}"
        require_within(what, len(table.classes), 2, ARMS, "; check --label")
        self.horizon = rows if horizon is None else horizon
        require_within("--horizon", self.horizon, 1, rows, "; a run is one pass over the data set")
        self.arms, self._labels, self.warnings = table.classes, table.labels, table.warnings
        self.contexts: Sequence[Features] = table.contexts
        self.reward_range = (0.0, 1.0)
        self.description = f"{path.name}: {rows:,} rows in {len(self.arms):,} classes"

    def visitors(self, seed: int, runs: range) -> Ints:
        # Seeded by run, so that every policy meets the same shuffles.
        shuffles = (generator(seed, Stream.SHUFFLE, run) for run in runs)
        orders = [random.permutation(len(self._labels))[: self.horizon] for random in shuffles]
        return np.stack(orders, axis=1)

    def pay(self, plays: slice, visitors: Ints, arms: Ints, random: np.random.Generator) -> Payoff:
        rewards = (self._labels[visitors] == arms).astype(np.float64)
        return Payoff(rewards, 1 - rewards)

    def means(self, plays: slice, visitors: Ints) -> Floats:
        return np.asarray(self._labels[visitors, None] == np.arange(len(self.arms)), np.float64)


def _listed(means: Sequence[float]) -> str:
    return ", ".join(f"{mean:g}" for mean in means[:12]) + (", …" if len(means) > 12 else "")
