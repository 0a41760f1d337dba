"""Trains the candidate generator, against a frozen ranker if there is one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from propense.training import descent
from propense.training.descent import Fitted, Minibatch, Progress
from propense.training.examples import Examples
from propense.training.losses import LOSSES, LoggedRows, draw_sets, first_occurrences
from propense.training.settings import Loss, TrainingSettings
from propense_policies.trained import networks
from propense_policies.trained.networks import NetworkWeights

_VALIDATION_SETS = 2
_INELIGIBLE = -1e9


def fit_generator(
    training: Examples,
    validation: Examples,
    ranker: NetworkWeights | None,
    settings: TrainingSettings,
    progress: Progress,
) -> Fitted:
    """Trains the generator. The epoch is picked by the value of what would be served."""
    items = jax.tree.map(jnp.asarray, training.items)
    frozen = jax.tree.map(jnp.asarray, ranker)
    ranker_items = networks.item_vectors(frozen, items) if ranker else None

    def log_probabilities(weights: NetworkWeights, batch: Minibatch) -> Array:
        contexts = networks.context_vectors(weights, batch.contexts)
        logits = networks.generator_logits(contexts, *networks.item_vectors(weights, items))
        if batch.eligible is not None:
            logits = jnp.where(batch.eligible, logits, _INELIGIBLE)
        return jax.nn.log_softmax(logits)

    def ranked(batch: Minibatch, sets: Array) -> Array:
        assert ranker_items is not None
        vectors, biases = ranker_items
        contexts = networks.context_vectors(frozen, batch.contexts)
        flat = sets.reshape(len(sets), -1)
        if len(vectors) <= flat.shape[1]:
            everything = networks.ranker_logits(frozen, contexts, vectors, biases)
            return jnp.take_along_axis(everything, flat, axis=1).reshape(sets.shape)
        members = networks.ranker_logits(frozen, contexts, vectors[flat], biases[flat])
        return jnp.reshape(members, sets.shape)

    def loss(weights: NetworkWeights, batch: Minibatch, key: Array) -> Array:
        log_p = log_probabilities(weights, batch)
        logged = LoggedRows(batch.item, batch.propensity, batch.reward)
        if settings.loss == Loss.TWO_STAGE_IPS:
            sets = draw_sets(key, log_p, batch.item, settings.sets, settings.set_size)
            logged = logged._replace(sets=sets, ranker_logits=ranked(batch, sets))
        return LOSSES[settings.loss](log_p, logged, settings)

    @jax.jit
    def importance_weights(weights: NetworkWeights, batch: Minibatch, number: int) -> Array:
        log_p = log_probabilities(weights, batch)
        served = jnp.exp(jnp.take_along_axis(log_p, batch.item[:, None], axis=1)[:, 0])
        if ranker is not None:
            # π(a) = k p(a) E[q(a | set) / (draws of a)], over sets whose first draw is a.
            key = jax.random.fold_in(jax.random.key(settings.seed + 1), number)
            sets = draw_sets(key, log_p, batch.item, _VALIDATION_SETS, settings.set_size)
            shares = jax.nn.softmax(ranked(batch, sets), where=first_occurrences(sets))[..., 0]
            draws = (sets == sets[..., :1]).sum(axis=2)
            served *= settings.set_size * (shares / draws).mean(axis=1)
        return jnp.asarray(served / batch.propensity)

    def score(weights: NetworkWeights) -> float:
        """SNIPS less its standard error, so that a few lucky rows cannot win."""
        batches = enumerate(descent.in_batches(validation, min(len(validation), 512)))
        each = [importance_weights(weights, Minibatch.of(some), number) for number, some in batches]
        w = np.concatenate(each, dtype=np.float64)[: len(validation)] + 1e-100
        w /= w.sum()
        value = w @ validation.reward
        # The second term stands in for the variance that a single heavy row cannot show.
        variance = w**2 @ (validation.reward - value) ** 2 + (value * w.max()) ** 2
        return float(value - np.sqrt(variance))

    sizes = training.sizes(settings.width, settings.hidden)
    return descent.descend(
        descent.initial_weights(sizes.generator_shapes(), settings.seed),
        loss,
        # Every loss is 0 for a row that earned nothing.
        training.take(np.flatnonzero(training.reward > 0)),
        score,
        settings,
        progress,
    )
