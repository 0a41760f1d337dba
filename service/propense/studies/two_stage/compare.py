"""Trains a generator with each loss, on the same log and against the same ranker."""

from dataclasses import replace

import numpy as np

from propense.domain.errors import SetupError
from propense.studies.two_stage import bandit_log
from propense.studies.two_stage.metrics import measure
from propense.studies.two_stage.results import Comparison, SeedResult
from propense.studies.two_stage.scoring import CatalogueLogits
from propense.studies.two_stage.task import Task
from propense.training.descent import Progress
from propense.training.examples import Examples
from propense.training.generator import fit_generator
from propense.training.ranker import fit_ranker
from propense.training.settings import Loss, TrainingSettings

_LOGGING_POLICY_SHARE = 0.1
_LEAST_CONTEXTS = 20
_FITS = 2 + len(Loss)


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
        fitted = fit_generator(
            training,
            validation,
            ranker,
            replace(settings, loss=loss),
            _part(progress, place, _FITS),
        )
        generators[loss.value], epochs[loss.value] = fitted.weights, fitted.epoch
    reorderer = CatalogueLogits(ranker, log.items)
    measured = {
        name: measure(task, log, CatalogueLogits(weights, log.items), reorderer, settings.set_size)
        for name, weights in generators.items()
    }
    return SeedResult(settings.seed, len(log), float(log.reward.mean()), epochs, measured)


def _part(progress: Progress, place: int, count: int) -> Progress:
    return lambda done: progress((place + done) / count)
