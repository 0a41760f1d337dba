"""What a simulation found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from propense_policies.arrays import Bounds, Floats, Ints

_SPANS = 200


def span_edges(horizon: int) -> Ints:
    """The edges of the spans of plays by which results are kept. The last tenth starts on one."""
    even = np.linspace(0, horizon, _SPANS + 1).astype(np.int64)
    return np.union1d(even, [_last_tenth(horizon)])


def _last_tenth(horizon: int) -> int:
    return horizon * 9 // 10


class Curve(NamedTuple):
    """A mean at the end of each span. `margin` is half its 95% interval, or 0 for one run."""

    mean: Floats
    margin: Floats

    @classmethod
    def over_runs(cls, values: Floats) -> "Curve":
        runs = values.shape[1]
        if runs == 1:
            return cls(values[:, 0], np.zeros(len(values)))
        error = values.std(axis=1, ddof=1) / np.sqrt(runs)
        return cls(values.mean(axis=1), stdtrit(runs - 1, 0.975) * error)


class Spread(NamedTuple):
    """A mean over runs, and the runs' standard deviation if there are several."""

    mean: float
    deviation: float | None

    @classmethod
    def over_runs(cls, values: Floats) -> "Spread":
        return cls(float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else None)


@dataclass(frozen=True)
class SimulatedPolicy:
    """One policy's results, over all its runs."""

    policy: str
    floor: float
    runs: int
    total_reward: Spread
    mean_reward: Spread
    regret: Spread
    regret_p95: float
    best_arm_rate: Spread  # over the last tenth
    plays: Ints  # the end of each span
    best_arm_curve: Curve
    reward_curve: Curve
    regret_curve: Curve

    @classmethod
    def of(cls, policy: str, floor: float, edges: Ints, sums: Floats) -> "SimulatedPolicy":
        """Summarises `sums`: reward, regret and plays of a best arm, each by span and run."""
        rewards, regrets, best_plays = sums
        horizon, totals = int(edges[-1]), rewards.sum(axis=0)
        late = edges[:-1] >= _last_tenth(horizon)
        return cls(
            policy=policy,
            floor=floor,
            runs=len(totals),
            total_reward=Spread.over_runs(totals),
            mean_reward=Spread.over_runs(totals / horizon),
            regret=Spread.over_runs(regrets.sum(axis=0)),
            regret_p95=float(np.quantile(regrets.sum(axis=0), 0.95)),
            best_arm_rate=Spread.over_runs(
                best_plays[late].sum(axis=0) / (horizon - _last_tenth(horizon))
            ),
            plays=edges[1:],
            best_arm_curve=Curve.over_runs(best_plays / np.diff(edges)[:, None]),
            reward_curve=Curve.over_runs(rewards.cumsum(axis=0)),
            regret_curve=Curve.over_runs(regrets.cumsum(axis=0)),
        )

    def to_dict(self) -> dict[str, Any]:
        spreads = {name: value for name, value in vars(self).items() if isinstance(value, Spread)}
        return {
            "policy": self.policy,
            **{name: spread.mean for name, spread in spreads.items()},
            "spread": {name: spread.deviation for name, spread in spreads.items()},
            "regret_p95": self.regret_p95,
            "runs": self.runs,
            "floor": self.floor,
        }


def leaders(results: Sequence[SimulatedPolicy]) -> list[SimulatedPolicy]:
    """The policy with the least regret, and then those that cannot be told from it at 95%."""
    best, *others = sorted(results, key=lambda one: one.regret.mean)
    # The best was picked from all, so every pair counts as a comparison.
    level = 1 - 0.05 / max(len(results) * len(others), 1)
    return [best, *(one for one in others if not _regrets_more(one, best, level))]


def _regrets_more(one: SimulatedPolicy, other: SimulatedPolicy, level: float) -> bool:
    """Welch's test, with the fewest degrees of freedom that it can have."""
    if (runs := min(one.runs, other.runs)) < 2:
        return False
    error = np.sqrt(sum((each.regret.deviation or 0.0) ** 2 / each.runs for each in (one, other)))
    return bool(one.regret.mean - other.regret.mean > stdtrit(runs - 1, level) * error + 1e-9)


@dataclass(frozen=True)
class Simulation:
    """The results of all the policies that were played against one environment."""

    description: str
    horizon: int
    seed: int
    reward_range: Bounds
    policies: list[SimulatedPolicy]

    def to_dict(self) -> dict[str, Any]:
        return {
            "horizon": self.horizon,
            "seed": self.seed,
            "reward_range": list(self.reward_range),
            "policies": [result.to_dict() for result in self.policies],
        }
