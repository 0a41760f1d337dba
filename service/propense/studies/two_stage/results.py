"""Means over the seeds, with their intervals."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from propense.studies.two_stage.metrics import Measured
from propense.training.settings import Loss, TrainingSettings


class MeanInterval(NamedTuple):
    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "MeanInterval":
        """Student's 95% interval for the mean of two or more values."""
        mean, error = np.mean(values), np.std(values, ddof=1) / np.sqrt(len(values))
        margin = stdtrit(len(values) - 1, 0.975) * error
        return cls(float(mean), float(mean - margin), float(mean + margin))


Tables = dict[str, dict[str, dict[str, MeanInterval]]]  # by stages, policy and metric


@dataclass(frozen=True)
class SeedResult:
    seed: int
    logged_rows: int
    logged_reward: float
    epochs: dict[str, int]  # the one picked for each loss
    measured: dict[str, Measured]  # by policy


@dataclass(frozen=True)
class Comparison:
    data: str
    settings: TrainingSettings
    trials: list[SeedResult]

    def setting(self) -> str:
        reward = np.mean([trial.logged_reward for trial in self.trials])
        return (
            f"{self.data} {len(self.trials)} seeds, each with a log of "
            f"{self.trials[0].logged_rows:,} rows; they earn {reward:.3f} a row. In both stages, "
            f"the ranker reorders the generator's top {self.settings.set_size}."
        )

    def means(self) -> Tables:
        return self._tables(list(self.trials[0].measured), baseline=None)

    def differences(self) -> Tables:
        """Each other loss less ips, paired by seed."""
        return self._tables([loss.value for loss in Loss if loss != Loss.IPS], baseline=Loss.IPS)

    def _tables(self, policies: list[str], baseline: str | None) -> Tables:
        def interval(stages: str, policy: str, metric: str) -> MeanInterval:
            values = [
                trial.measured[policy][stages][metric]
                - (trial.measured[baseline][stages][metric] if baseline else 0)
                for trial in self.trials
            ]
            return MeanInterval.of(values)

        return {
            stages: {p: {name: interval(stages, p, name) for name in metrics} for p in policies}
            for stages, metrics in self.trials[0].measured[Loss.IPS].items()
        }

    def to_dict(self) -> dict[str, Any]:
        shared = {k: v for k, v in asdict(self.settings).items() if k not in ("loss", "seed")}
        return {
            "data": self.data,
            "settings": shared,
            "means": _with_names(self.means()),
            "differences_from_ips": _with_names(self.differences()),
            "trials": [asdict(trial) for trial in self.trials],
        }


def _with_names(tables: Tables) -> dict[str, Any]:
    return {
        stages: {p: {name: i._asdict() for name, i in row.items()} for p, row in rows.items()}
        for stages, rows in tables.items()
    }
