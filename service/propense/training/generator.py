"""Trains the candidate generator, against a frozen ranker if there is one."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from propense.training import descent
from propense.training.descent import Fitted, Minibatch, Progress, Score
from propense.training.examples import Examples
from propense.training.losses import LOSSES, LoggedRows, draw_sets, first_occurrences
from propense.training.settings import Loss, TrainingSettings
from propense_policies.features.vocabulary import Bags
from propense_policies.trained import networks
from propense_policies.trained.networks import EncodedItems, NetworkWeights

_VALIDATION_SETS = 2
_INELIGIBLE = -1e9
_MOST_TABLED = 25_000_000

# Compiled code takes the settings as constants, and is reused for equal ones.
jax.tree_util.register_static(TrainingSettings)


class _Ranker(NamedTuple):
    """The frozen ranker, with its items' vectors and biases."""

    weights: NetworkWeights
    vectors: Array
    biases: Array
    table: Array | None = None  # its logits, by context and item

    @classmethod
    def of(cls, weights: NetworkWeights | None, items: EncodedItems) -> "_Ranker | None":
        if weights is None:
            return None
        return cls(*jax.device_put((weights, *networks.item_vectors(weights, items))))

    def tabled(self, contexts: Bags) -> "_Ranker":
        """If there are few pairs, each is scored once, and not again in every epoch."""
        if len(contexts.slots) * len(self.vectors) > _MOST_TABLED:
            return self
        vectors = networks.context_vectors(self.weights, contexts)
        parts = (vectors[at : at + 32] for at in range(0, len(vectors), 32))
        score = jax.jit(networks.ranker_logits)
        table = jnp.vstack([score(self.weights, some, self.vectors, self.biases) for some in parts])
        return self._replace(table=table)

    def logits(self, batch: Minibatch, sets: Array) -> Array:
        weights, vectors, biases, table = self
        flat = sets.reshape(len(sets), -1)
        if table is not None:
            return table[batch.context_of[:, None], flat].reshape(sets.shape)
        contexts = networks.context_vectors(weights, batch.contexts)
        if len(vectors) <= flat.shape[1]:
            everything = networks.ranker_logits(weights, contexts, vectors, biases)
            return jnp.take_along_axis(everything, flat, axis=1).reshape(sets.shape)
        members = networks.ranker_logits(weights, contexts, vectors[flat], biases[flat])
        return jnp.reshape(members, sets.shape)


def fit_generator(
    training: Examples,
    validation: Examples,
    ranker: NetworkWeights | None,
    settings: TrainingSettings,
    progress: Progress,
) -> Fitted:
    """Trains the generator. The epoch is picked by the value of what would be served.

    On a live catalogue it is one retriever of several, so there it goes by what it would find.
    """
    is_alone = validation.known_logit is None
    score = served_value(validation, ranker, settings) if is_alone else _rewarded_found(validation)
    return fit_generator_by(score, training, ranker, settings, progress)


def fit_generator_by(
    score: Score,
    training: Examples,
    ranker: NetworkWeights | None,
    settings: TrainingSettings,
    progress: Progress,
) -> Fitted:
    """Trains the generator, and keeps the epoch with the highest `score`."""
    frozen = _Ranker.of(ranker if settings.loss == Loss.TWO_STAGE_IPS else None, training.items)
    frozen = frozen and frozen.tabled(training.contexts)
    sizes = training.sizes(settings.width, settings.hidden)
    return descent.descend(
        descent.initial_weights(sizes.generator_shapes(), settings.seed, settings.spread),
        # The loss does not read the seed, so all seeds can share its compiled code.
        descent.bound(_loss, jax.device_put(training.items), frozen, replace(settings, seed=0)),
        # Every loss is 0 for a row that earned nothing.
        training.take(np.flatnonzero(training.reward > 0)),
        score,
        settings,
        progress,
    )


def served_value(
    validation: Examples, ranker: NetworkWeights | None, settings: TrainingSettings
) -> Score:
    """Scores a generator by SNIPS less its standard error, so that a few lucky rows cannot win."""
    items, frozen = jax.device_put(validation.items), _Ranker.of(ranker, validation.items)
    weigh = partial(_importance_weights, settings.set_size, items, frozen, settings.seed + 1)

    def score(weights: NetworkWeights) -> float:
        batches = enumerate(descent.in_batches(validation, min(len(validation), 512)))
        each = [weigh(weights, Minibatch.of(some), number) for number, some in batches]
        w = np.concatenate(each, dtype=np.float64)[: len(validation)] + 1e-100
        w /= w.sum()
        value = w @ validation.reward
        # The second term stands in for the variance that a single heavy row cannot show.
        variance = w**2 @ (validation.reward - value) ** 2 + (value * w.max()) ** 2
        return float(value - np.sqrt(variance))

    return score


def _rewarded_found(validation: Examples) -> Score:
    """Scores a generator by the log probability of the rewarded items."""
    rewarded = validation.take(np.flatnonzero(validation.reward > 0))
    batches = list(map(Minibatch.of, descent.in_batches(rewarded, min(len(rewarded), 512))))
    log_p = jax.jit(partial(_log_probabilities, jax.device_put(validation.items)))
    rows = np.arange(len(batches[0].item))
    return lambda weights: sum(float(b.reward @ log_p(weights, b)[rows, b.item]) for b in batches)


def _log_probabilities(items: EncodedItems, weights: NetworkWeights, batch: Minibatch) -> Array:
    contexts = networks.context_vectors(weights, batch.contexts)
    logits = networks.generator_logits(contexts, *networks.item_vectors(weights, items))
    if batch.eligible is not None:
        logits = jnp.where(batch.eligible, logits, _INELIGIBLE)
    return jax.nn.log_softmax(logits)


def _loss(
    items: EncodedItems,
    ranker: _Ranker | None,
    settings: TrainingSettings,
    weights: NetworkWeights,
    batch: Minibatch,
    key: Array,
) -> Array:
    log_p = _log_probabilities(items, weights, batch)
    logged = LoggedRows(batch.item, batch.propensity, batch.reward)
    if settings.loss == Loss.TWO_STAGE_IPS:
        assert ranker is not None
        sets = draw_sets(
            key, log_p, batch.item, settings.sets, settings.set_size, settings.temperature
        )
        logged = logged._replace(sets=sets, ranker_logits=ranker.logits(batch, sets))
    return LOSSES[settings.loss](log_p, logged, settings)


@partial(jax.jit, static_argnums=0)
def _importance_weights(
    set_size: int,
    items: EncodedItems,
    ranker: _Ranker | None,
    seed: int,
    weights: NetworkWeights,
    batch: Minibatch,
    number: int,
) -> Array:
    log_p = _log_probabilities(items, weights, batch)
    served = jnp.exp(jnp.take_along_axis(log_p, batch.item[:, None], axis=1)[:, 0])
    if ranker is not None:
        # π(a) = k p(a) E[q(a | set) / (draws of a)], over sets whose first draw is a.
        # They are drawn at temperature 1, as in serving, whatever the loss draws at.
        key = jax.random.fold_in(jax.random.key(seed), number)
        sets = draw_sets(key, log_p, batch.item, _VALIDATION_SETS, set_size)
        shares = jax.nn.softmax(ranker.logits(batch, sets), where=first_occurrences(sets))[..., 0]
        draws = (sets == sets[..., :1]).sum(axis=2)
        served *= set_size * (shares / draws).mean(axis=1)
    return jnp.asarray(served / batch.propensity)
