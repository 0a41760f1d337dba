"""Trains a generator with each loss, on the same log and against the same ranker."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from propense.domain.errors import SetupError
from propense.studies.two_stage import bandit_log
from propense.studies.two_stage.metrics import CatalogueLogits, Measured, measure
from propense.studies.two_stage.task import Task
from propense.training.descent import Progress
from propense.training.examples import Examples
from propense.training.generator import fit_generator
from propense.training.ranker import fit_ranker
from propense.training.settings import Loss, TrainingSettings

_LOGGING_POLICY_SHARE = 0.1
_LEAST_CONTEXTS = 20
_FITS = 2 + len(Loss)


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


def compare_losses(
    task: Task, settings: TrainingSettings, *, seeds: int, visits: int, progress: Progress
) -> Comparison:
    """Compares the losses, with a new log and ranker for each seed, of `visits` a context."""
    if task.training_count < _LEAST_CONTEXTS:
        raise SetupError(
            f"the experiment needs at least {_LEAST_CONTEXTS} training rows or users, "
            f"and the data has {task.training_count}"
        )
    empty = bandit_log.empty_log(task)
    trials = [
        _trial(task, empty, replace(settings, seed=seed), visits, _part(progress, seed, seeds))
        for seed in range(seeds)
    ]
    return Comparison(task.description, settings, trials)


def _trial(
    task: Task, empty: Examples, settings: TrainingSettings, visits: int, progress: Progress
) -> SeedResult:
    random = np.random.default_rng(settings.seed)
    small_part, others = np.split(
        random.permutation(task.training_count), [int(task.training_count * _LOGGING_POLICY_SHARE)]
    )
    logging_policy = bandit_log.fit_logging_policy(
        task, empty, small_part, settings, random, _part(progress, 0, _FITS)
    )
    policy = bandit_log.floored_softmax(logging_policy, empty)
    log = bandit_log.play(task, empty, policy, others, visits, random)
    training, validation = bandit_log.rewarded_split(log)
    ranker = fit_ranker(training, validation, settings, _part(progress, 1, _FITS)).weights

    generators, epochs = {"logging policy": logging_policy}, {}
    for place, loss in enumerate(Loss, 2):
        with_loss, shown = replace(settings, loss=loss), _part(progress, place, _FITS)
        fitted = fit_generator(training, validation, ranker, with_loss, shown)
        generators[loss.value], epochs[loss.value] = fitted.weights, fitted.epoch
    reorderer = CatalogueLogits(ranker, log.items)
    measured = {
        name: measure(task, log, CatalogueLogits(weights, log.items), reorderer, settings.set_size)
        for name, weights in generators.items()
    }
    return SeedResult(settings.seed, len(log), float(log.reward.mean()), epochs, measured)


def _part(progress: Progress, place: int, count: int) -> Progress:
    return lambda done: progress((place + done) / count)
