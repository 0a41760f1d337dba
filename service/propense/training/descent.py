"""Gradient descent, with the epoch picked on a validation part."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial

from propense.training.examples import Examples
from propense.training.settings import TrainingSettings
from propense_policies.features.vocabulary import Bags
from propense_policies.trained.networks import NetworkWeights

# An epoch is one pass, within bounds, so that it means something for any size of log.
_MOST_STEPS = 2000

Progress = Callable[[float], None]
Score = Callable[[NetworkWeights], float]


class Minibatch(NamedTuple):
    """Some examples, as arrays that compiled code can take."""

    contexts: Bags
    item: Any
    propensity: Any
    reward: Any
    eligible: Any  # (rows, catalogue), or None
    context_of: Any  # each row's place among the distinct contexts
    known_logit: Any

    @classmethod
    def of(cls, examples: Examples) -> "Minibatch":
        contexts = examples.contexts.take(examples.context_of)
        propensity = np.maximum(examples.propensity, 1e-12)  # so that a weight fits a float32
        outcomes = examples.item, propensity, examples.reward
        known = 0.0 if examples.known_logit is None else examples.known_logit
        return cls(contexts, *outcomes, examples.eligible(), examples.context_of, known)


@dataclass(frozen=True)
class Fitted:
    """A network's weights at the epoch that was picked, and their validation score."""

    weights: NetworkWeights
    epoch: int  # 0 if no epoch beat the untrained network
    score: float


def initial_weights(
    shapes: Mapping[str, tuple[int, ...]], seed: int, spread: float = 0.1
) -> NetworkWeights:
    """By default, they score near uniformly. An unknown item's id keeps its zeros for good."""
    random = np.random.default_rng(seed)
    weights = {
        name: random.normal(0, spread if name.endswith("_table") else 0.1, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    weights["id_table"][0] = weights["id_bias"][:] = 0
    return weights


def bound(function: Callable[..., Array], *data: Any) -> Partial:
    """`function` with its first arguments given. Compiled code takes them as inputs."""
    return Partial(function, *data)  # type: ignore[no-untyped-call]


def descend(
    weights: NetworkWeights,
    loss: Callable[[NetworkWeights, Minibatch, Array], Array],
    examples: Examples,
    score: Score | None,
    settings: TrainingSettings,
    progress: Progress,
) -> Fitted:
    """Trains, and keeps the epoch with the highest `score`, which must not see `examples`.

    Without a `score` it keeps the last epoch. Make `loss` with `bound`, from a module's function,
    and later fits reuse its compiled step.
    """
    loss = loss if isinstance(loss, Partial) else bound(loss)
    rates = settings.learning_rate, settings.weight_decay
    random, size = np.random.default_rng(settings.seed), settings.batch_size
    batches = math.ceil(len(examples) / size) if settings.shuffles else len(examples) // size
    steps = int(np.clip(batches, settings.least_steps, _MOST_STEPS))
    state = _first_state(rates, weights)
    best = Fitted(weights, 0, score(weights) if score else math.nan)
    for epoch in range(1, settings.epochs + 1):
        shuffles = settings.shuffles or batches > _MOST_STEPS
        rows_of = random.permutation(len(examples)) if shuffles else np.arange(len(examples))
        order = np.resize(rows_of, (steps, size))
        for number, rows in enumerate(order, (epoch - 1) * steps):
            batch = Minibatch.of(examples.take(rows))
            weights, state = _step(rates, loss, weights, state, batch, settings.seed, number)
            progress((number + 1) / (settings.epochs * steps))
        weights = jax.device_get(weights)
        if score is None:
            best = Fitted(weights, epoch, math.nan)
        elif (scored := score(weights)) > best.score:
            best = Fitted(weights, epoch, scored)
        elif epoch - best.epoch >= settings.patience:
            break
    return best


def _optimiser(learning_rate: float, weight_decay: float) -> Any:
    adagrad = optax.adagrad(learning_rate, initial_accumulator_value=0.0, eps=1e-12)
    return optax.chain(optax.add_decayed_weights(weight_decay), adagrad)


@partial(jax.jit, static_argnums=0)
def _first_state(rates: tuple[float, float], weights: NetworkWeights) -> Any:
    return _optimiser(*rates).init(weights)


@partial(jax.jit, static_argnums=0)
def _step(
    rates: tuple[float, float],
    loss: Partial,
    weights: Any,
    state: Any,
    batch: Minibatch,
    seed: int,
    number: int,
) -> tuple[Any, Any]:
    gradient = jax.grad(loss)(weights, batch, jax.random.fold_in(jax.random.key(seed), number))
    updates, state = _optimiser(*rates).update(gradient, state, weights)
    return optax.apply_updates(weights, updates), state


def in_batches(examples: Examples, size: int) -> list[Examples]:
    """Batches of one size, for compiled code. The last is filled up from the start."""
    rows = np.resize(np.arange(len(examples)), (math.ceil(len(examples) / size), size))
    return [examples.take(some) for some in rows]
