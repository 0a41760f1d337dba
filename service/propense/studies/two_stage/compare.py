"""Trains a generator with each loss, on the same log and against the same ranker."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from propense.domain.errors import SetupError
from propense.studies.two_stage import bandit_log, metrics
from propense.studies.two_stage.metrics import CatalogueLogits, Measured, Popularity, measure
from propense.studies.two_stage.plain_fits import fit_plain_ranker
from propense.studies.two_stage.protocol import PROTOCOLS, Protocol
from propense.studies.two_stage.task import Task
from propense.training.descent import Progress, Score
from propense.training.examples import Examples
from propense.training.generator import fit_generator_by, served_value
from propense.training.ranker import fit_ranker
from propense.training.settings import Loss, Preset, TrainingSettings
from propense_policies.arrays import Ints
from propense_policies.trained.networks import NetworkWeights

LOGGING_POLICY, POPULARITY = "logging policy", "popularity"
_LEAST_CONTEXTS = 20


class MeanInterval(NamedTuple):
    """A mean over the seeds, with its 95% interval."""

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
    """What one seed gave: its log, and the metrics of each policy."""

    seed: int
    logged_rows: int
    logged_reward: float
    epochs: dict[str, int]  # the one picked for each loss
    measured: dict[str, Measured]  # by policy


@dataclass(frozen=True)
class Comparison:
    """The results of all the seeds, and the settings that gave them."""

    data: str
    settings: TrainingSettings
    trials: list[SeedResult]
    protocol: Protocol = field(default_factory=Protocol)

    def setting(self) -> str:
        reward = np.mean([trial.logged_reward for trial in self.trials])
        picked_by = "an estimate from the last rows of the log"
        if self.protocol.validation_contexts:
            picked_by = f"the true Precision@{metrics.CUTOFF} of validation contexts"
        each = "which share a" if self.protocol.shares_log else "each with a"
        return (
            f"{self.data} {len(self.trials)} seeds, {each} log of "
            f"{self.trials[0].logged_rows:,} rows; they earn {reward:.3f} a row. In both stages, "
            f"the ranker reorders the generator's top {self.settings.set_size}. "
            f"two-stage-ips draws its sets at temperature {self.settings.temperature:.4g}. "
            f"Each epoch is picked by {picked_by}."
        )

    def means(self) -> Tables:
        return self._tables(list(self.trials[0].measured), baseline=None)

    def differences(self) -> Tables:
        """Popularity and each other loss, less ips, paired by seed."""
        others = [p for p in self.trials[0].measured if p not in (LOGGING_POLICY, Loss.IPS)]
        return self._tables(others, baseline=Loss.IPS)

    def _tables(self, policies: list[str], baseline: str | None) -> Tables:
        def interval(stages: str, policy: str, metric: str) -> MeanInterval:
            values = [
                trial.measured[policy][stages][metric]
                - (trial.measured[baseline][stages][metric] if baseline else 0)
                for trial in self.trials
            ]
            return MeanInterval.of(values)

        return {
            stages: {p: {name: interval(stages, p, name) for name in names} for p in policies}
            for stages, names in self.trials[0].measured[Loss.IPS].items()
        }

    def to_dict(self) -> dict[str, Any]:
        shared = {k: v for k, v in asdict(self.settings).items() if k not in ("loss", "seed")}
        return {
            "data": self.data,
            "settings": shared,
            "protocol": asdict(self.protocol),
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
    task: Task,
    settings: TrainingSettings,
    *,
    seeds: int,
    visits: int,
    progress: Progress,
    protocol: Protocol = PROTOCOLS[Preset.DEFAULT],
    other_temperature: float | None = None,
    losses: Collection[Loss] = tuple(Loss),
) -> Comparison:
    """Compares some losses with ips, on logs of `visits` a context.

    With `other_temperature`, two-stage-ips is trained a second time, at that temperature.
    """
    if task.training_count < _LEAST_CONTEXTS:
        raise SetupError(
            f"the experiment needs at least {_LEAST_CONTEXTS} training rows or users, "
            f"and the data has {task.training_count}"
        )
    empty = bandit_log.empty_log(task)
    variants = {
        one.value: replace(settings, loss=one) for one in Loss if one in (*losses, Loss.IPS)
    }
    two_stage = replace(
        settings, loss=Loss.TWO_STAGE_IPS, set_size=settings.set_size + protocol.further_draws
    )
    if Loss.TWO_STAGE_IPS in losses:
        variants[Loss.TWO_STAGE_IPS.value] = two_stage
    if other_temperature is not None:
        name = f"{Loss.TWO_STAGE_IPS}, T={other_temperature:.4g}"
        variants[name] = replace(two_stage, temperature=other_temperature)
    trials, bench = [], None
    for seed in range(seeds):
        if bench is None or not protocol.shares_log:
            seeded, shown = replace(settings, seed=seed), _part(progress, 2 * seed, 2 * seeds)
            bench = _Bench.made(task, empty, protocol, seeded, visits, shown)
        trials.append(_trial(bench, seed, variants, _part(progress, 2 * seed + 1, 2 * seeds)))
    return Comparison(task.description, settings, trials, protocol)


def split_contexts(
    task: Task, protocol: Protocol, random: np.random.Generator
) -> tuple[Ints, Ints]:
    """The contexts to log, in random order, and those whose true labels pick the epoch."""
    contexts = random.permutation(task.training_count)
    count = min(protocol.validation_contexts or 0, task.training_count // 3)
    # Validation contexts should be like the test's: new ones, or ones that are in the log.
    return contexts[count:] if task.has_test_contexts else contexts, contexts[:count]


class _Bench(NamedTuple):
    """A log and its ranker, and how the generators that are trained on them are judged."""

    log: Examples
    training: Examples
    ranker: NetworkWeights
    score: Score  # picks the epoch
    test: Callable[[CatalogueLogits | Popularity], Measured]
    baselines: dict[str, Measured]

    @classmethod
    def made(
        cls,
        task: Task,
        empty: Examples,
        protocol: Protocol,
        settings: TrainingSettings,
        visits: int,
        progress: Progress,
    ) -> "_Bench":
        random = np.random.default_rng(settings.seed)
        logged, validating = split_contexts(task, protocol, random)
        logging_policy, log = bandit_log.make_log(
            task, empty, logged, protocol, settings, visits, random, _part(progress, 0, 2)
        )
        shuffled = log.take(random.permutation(len(log))) if protocol.distinct_items else log
        training, validation = bandit_log.rewarded_split(shuffled)
        if protocol.ranker_epochs:
            plain = replace(settings, epochs=min(protocol.ranker_epochs, settings.epochs))
            ranker = fit_plain_ranker(log, plain, _part(progress, 1, 2))
        else:
            usual = replace(settings, shuffles=True)
            ranker = fit_ranker(training, validation, usual, _part(progress, 1, 2)).weights

        def judge_on(contexts: Ints) -> Callable[[CatalogueLogits | Popularity], Measured]:
            labelled = list(
                metrics.labelled_chunks(task, log, contexts, protocol.tests_logged_misses)
            )
            reorderer = CatalogueLogits(ranker, log.items)
            return lambda generator: measure(labelled, generator, reorderer, settings.set_size)

        if len(validating):
            training = log
            score: Score = partial(_true_precision, judge_on(validating), log)
        else:
            score = served_value(validation, ranker, settings)
        test = judge_on(np.setdiff1d(metrics.tested_contexts(task, log), validating))
        baselines = {
            LOGGING_POLICY: test(CatalogueLogits(logging_policy, log.items)),
            POPULARITY: test(Popularity(log)),
        }
        return cls(log, training, ranker, score, test, baselines)


def _trial(
    bench: _Bench, seed: int, variants: dict[str, TrainingSettings], progress: Progress
) -> SeedResult:
    log, epochs, measured = bench.log, {}, dict(bench.baselines)
    for place, (name, variant) in enumerate(variants.items()):
        seeded, shown = replace(variant, seed=seed), _part(progress, place, len(variants))
        fitted = fit_generator_by(bench.score, bench.training, bench.ranker, seeded, shown)
        epochs[name], measured[name] = (
            fitted.epoch,
            bench.test(CatalogueLogits(fitted.weights, log.items)),
        )
    return SeedResult(seed, len(log), float(log.reward.mean()), epochs, measured)


def _true_precision(
    judge: Callable[[CatalogueLogits], Measured], log: Examples, weights: NetworkWeights
) -> float:
    found = judge(CatalogueLogits(weights, log.items))
    return found[metrics.BOTH_STAGES][f"Precision@{metrics.CUTOFF}"]


def _part(progress: Progress, place: int, count: int) -> Progress:
    return lambda done: progress((place + done) / count)
