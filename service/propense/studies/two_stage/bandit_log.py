"""Turns a task into a bandit log, in which only the reward of the item shown is known."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from propense.domain.errors import SetupError
from propense.studies.two_stage.metrics import CatalogueLogits
from propense.studies.two_stage.plain_fits import fit_to_pairs, random_pairs
from propense.studies.two_stage.protocol import Protocol
from propense.studies.two_stage.task import Task, chunks, examples_of, split
from propense.training.descent import Progress
from propense.training.examples import Examples
from propense.training.generator import fit_generator
from propense.training.settings import Loss, TrainingSettings
from propense_policies.arrays import Floats, Ints
from propense_policies.sampler import with_floor
from propense_policies.trained.networks import NetworkWeights

_LOGGING_POLICY_SHARE = 0.1
_LOGGING_POLICY_VISITS = 10

Policy = Callable[[Ints], Floats]  # from contexts to probabilities, (contexts, items)


def empty_log(task: Task) -> Examples:
    """The catalogue and the training contexts, encoded once for all logs."""
    no_rows = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)
    return examples_of(task.contexts[: task.training_count], task.items, no_rows)


def play(
    task: Task,
    empty: Examples,
    policy: Policy,
    contexts: Ints,
    visits: int,
    random: np.random.Generator,
    *,
    distinct: bool = False,
) -> Examples:
    """Logs a policy's plays. They are drawn with replacement, so each propensity is true.

    With `distinct` they are drawn without, and only the propensity of a context's first is.
    """
    visits = min(visits, len(task.items)) if distinct else visits
    items, propensities, rewards = [], [], []
    for some in chunks(contexts):
        for probabilities, labels in zip(policy(some), task.labels(some), strict=True):
            if distinct:
                shown = _without_replacement(probabilities, visits, random)
            else:
                shown = random.choice(len(probabilities), visits, p=probabilities)
            items.append(shown)
            propensities.append(probabilities[shown])
            rewards.append(labels[shown])
    log = replace(
        empty,
        context_of=np.repeat(contexts, visits),
        item=np.concatenate(items),
        propensity=np.concatenate(propensities),
        reward=np.concatenate(rewards, dtype=np.float64),
    )
    # The last rows validate, and should be to the first what the test is: new contexts or not.
    return log if task.has_test_contexts or distinct else log.take(random.permutation(len(log)))


def _without_replacement(probabilities: Floats, count: int, random: np.random.Generator) -> Ints:
    # The Gumbel trick, which unlike `choice` copes with probabilities that have underflowed.
    keys = np.log(np.maximum(probabilities, 1e-300)) + random.gumbel(size=len(probabilities))
    return np.argsort(-keys)[:count]


def rewarded_split(log: Examples) -> tuple[Examples, Examples]:
    training, validation = split(log)
    if not (training.reward.any() and validation.reward.any()):
        raise SetupError(
            "too few logged rows earn a reward to train and validate on; use more data, "
            "or raise --visits"
        )
    return training, validation


def fit_logging_policy(
    task: Task,
    empty: Examples,
    contexts: Ints,
    settings: TrainingSettings,
    random: np.random.Generator,
    progress: Progress,
) -> NetworkWeights:
    """Learns from the labels of `contexts`, sampled so that about half of the rows are hits."""

    def half_relevant(some: Ints) -> Floats:
        labels = task.labels(some)
        weights = labels / np.maximum(labels.sum(axis=1, keepdims=True), 1) + 1 / len(task.items)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    sample = play(task, empty, half_relevant, contexts, _LOGGING_POLICY_VISITS, random)
    supervised = replace(settings, loss=Loss.CE)
    return fit_generator(*rewarded_split(sample), None, supervised, progress).weights


def floored_softmax(weights: NetworkWeights, empty: Examples, floor: float) -> Policy:
    """The logging policy: a generator's probabilities over the whole catalogue, with a floor."""
    scorer = CatalogueLogits(weights, empty.items)

    def policy(contexts: Ints) -> Floats:
        probabilities = softmax(scorer.as_generator(empty.contexts.take(contexts)), axis=1)
        return np.array([with_floor(row, floor) for row in probabilities])

    return policy


def make_log(
    task: Task,
    empty: Examples,
    contexts: Ints,
    protocol: Protocol,
    settings: TrainingSettings,
    visits: int,
    random: np.random.Generator,
    progress: Progress,
) -> tuple[NetworkWeights, Examples]:
    """A logging policy, and its log of `contexts`, which must be in random order."""
    if protocol.logger_pairs is None:
        small_part, contexts = np.split(contexts, [int(len(contexts) * _LOGGING_POLICY_SHARE)])
        weights = fit_logging_policy(task, empty, small_part, settings, random, progress)
    else:
        pairs = random_pairs(task, empty, contexts, protocol.logger_pairs, random)
        weights = fit_to_pairs(pairs, replace(settings, epochs=protocol.logger_epochs), progress)
    policy = floored_softmax(weights, empty, protocol.floor)
    log = play(task, empty, policy, contexts, visits, random, distinct=protocol.distinct_items)
    return weights, log
