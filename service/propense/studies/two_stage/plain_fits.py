"""The published code's logging policy and ranker, which plain binary cross-entropy fits."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from propense.studies.two_stage.task import Task
from propense.training import descent
from propense.training.descent import Minibatch, Progress
from propense.training.examples import Examples
from propense.training.ranker import ranker_logits
from propense.training.settings import TrainingSettings
from propense_policies.arrays import Ints
from propense_policies.trained import networks
from propense_policies.trained.networks import EncodedItems, NetworkWeights


def random_pairs(
    task: Task, empty: Examples, contexts: Ints, count: int, random: np.random.Generator
) -> Examples:
    """`count` different pairs of one of `contexts` and an item, or all that there are."""
    possible = len(contexts) * len(task.items)
    drawn = random.choice(possible, min(count, possible), replace=False)
    places, items = np.divmod(drawn, len(task.items))
    pairs = zip(contexts[places].tolist(), items.tolist(), strict=True)
    labels = np.array([item in task.relevant[context] for context, item in pairs], np.float64)
    return replace(
        empty,
        context_of=contexts[places],
        item=items,
        propensity=np.ones(len(items)),
        reward=labels,
    )


def fit_to_pairs(pairs: Examples, settings: TrainingSettings, progress: Progress) -> NetworkWeights:
    """A generator's weights after the last epoch of binary cross-entropy."""
    shapes = pairs.sizes(settings.width, settings.hidden).generator_shapes()
    # The generators under test start from `seed`, and the ranker from the next.
    weights = descent.initial_weights(shapes, settings.seed + 2, settings.spread)
    loss = descent.bound(_loss, jax.device_put(pairs.items))
    return descent.descend(
        weights, loss, pairs, None, replace(settings, shuffles=True), progress
    ).weights


def fit_plain_ranker(
    log: Examples, settings: TrainingSettings, progress: Progress
) -> NetworkWeights:
    """A ranker's weights after the last epoch on a whole log."""
    shapes = log.sizes(settings.width, settings.hidden).ranker_shapes()
    weights = descent.initial_weights(shapes, settings.seed + 1, settings.spread)
    loss = descent.bound(_ranker_loss, jax.device_put(log.items))
    return descent.descend(weights, loss, log, None, settings, progress).weights


def _ranker_loss(
    items: EncodedItems, weights: NetworkWeights, batch: Minibatch, key: Array
) -> Array:
    logits = ranker_logits(items, weights, batch, batch.item[:, None])[:, 0]
    return jnp.mean(optax.sigmoid_binary_cross_entropy(logits, batch.reward))


def _loss(items: EncodedItems, weights: NetworkWeights, batch: Minibatch, key: Array) -> Array:
    paired = EncodedItems(items.ids[batch.item], items.features.take(batch.item))
    vectors, biases = networks.item_vectors(weights, paired)
    logits = (networks.context_vectors(weights, batch.contexts) * vectors).sum(axis=1) + biases
    return jnp.mean(optax.sigmoid_binary_cross_entropy(logits, batch.reward))
