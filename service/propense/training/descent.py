"""Gradient descent, with the epoch picked on a validation part."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from propense.training.examples import Examples
from propense.training.settings import TrainingSettings
from propense_policies.features.vocabulary import Bags
from propense_policies.trained.networks import NetworkWeights

# An epoch is one pass, within these bounds, so that it means something for any size of log.
_STEPS_PER_EPOCH = (40, 2000)

Progress = Callable[[float], None]


class Minibatch(NamedTuple):
    contexts: Bags
    item: Any
    propensity: Any
    reward: Any
    eligible: Any  # (rows, catalogue), or None

    @classmethod
    def of(cls, examples: Examples) -> "Minibatch":
        contexts = examples.contexts.take(examples.context_of)
        propensity = np.maximum(examples.propensity, 1e-12)  # so that a weight fits a float32
        return cls(contexts, examples.item, propensity, examples.reward, examples.eligible())


@dataclass(frozen=True)
class Fitted:
    weights: NetworkWeights
    epoch: int  # 0 if no epoch beat the untrained network
    score: float


def initial_weights(shapes: Mapping[str, tuple[int, ...]], seed: int) -> NetworkWeights:
    """Weights that score near uniformly. An unknown item's id keeps its zeros for good."""
    random = np.random.default_rng(seed)
    weights = {
        name: random.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()
    }
    weights["id_table"][0] = weights["id_bias"][:] = 0
    return weights


def descend(
    weights: NetworkWeights,
    loss: Callable[[NetworkWeights, Minibatch, Array], Array],
    examples: Examples,
    score: Callable[[NetworkWeights], float],
    settings: TrainingSettings,
    progress: Progress,
) -> Fitted:
    """Trains, and keeps the epoch with the highest `score`, which must not see `examples`."""
    optimiser = optax.adagrad(settings.learning_rate, initial_accumulator_value=0.0, eps=1e-12)

    @jax.jit
    def step(weights: Any, state: Any, batch: Minibatch, number: int) -> tuple[Any, Any]:
        key = jax.random.fold_in(jax.random.key(settings.seed), number)
        updates, state = optimiser.update(jax.grad(loss)(weights, batch, key), state)
        return optax.apply_updates(weights, updates), state

    random, size = np.random.default_rng(settings.seed), settings.batch_size
    steps = int(np.clip(math.ceil(len(examples) / size), *_STEPS_PER_EPOCH))
    state, best = optimiser.init(weights), Fitted(weights, 0, score(weights))
    for epoch in range(1, settings.epochs + 1):
        order = np.resize(random.permutation(len(examples)), (steps, size))
        for number, rows in enumerate(order, (epoch - 1) * steps):
            weights, state = step(weights, state, Minibatch.of(examples.take(rows)), number)
            progress((number + 1) / (settings.epochs * steps))
        if (scored := score(weights)) > best.score:
            best = Fitted(jax.device_get(weights), epoch, scored)
        elif epoch - best.epoch >= settings.patience:
            break
    return best


def in_batches(examples: Examples, size: int) -> list[Examples]:
    """Batches of one size, for compiled code. The last is filled up from the start."""
    rows = np.resize(np.arange(len(examples)), (math.ceil(len(examples) / size), size))
    return [examples.take(some) for some in rows]
