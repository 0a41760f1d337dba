"""Trains the ranker to predict the reward of the item that was shown.

That needs no propensities, and learns from the items that earned nothing too.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy
from jax import Array

from propense.training import descent
from propense.training.descent import Fitted, Minibatch, Progress
from propense.training.examples import Examples
from propense.training.settings import TrainingSettings
from propense_policies.trained import networks
from propense_policies.trained.networks import EncodedItems, NetworkWeights

# A few random items count faintly as misses, or the ranker could prefer what was never shown.
_UNSEEN_ITEMS = 4
_UNSEEN_WEIGHT = 0.05
# The logits are log odds, and a softmax of those would only match the odds, not pick the best.
SHARPNESS = 4.0


def fit_ranker(
    training: Examples, validation: Examples, settings: TrainingSettings, progress: Progress
) -> Fitted:
    items = jax.device_put(training.items)
    offset = _offset(training)
    # A sample of a catalogue's log has more than its share of the rewards.
    later = offset if validation.known_logit is None else _offset(validation)
    training, validation = (replace(part, arm_sets=None) for part in (training, validation))
    held_out = list(map(Minibatch.of, descent.in_batches(validation, min(len(validation), 2048))))
    sizes = training.sizes(settings.width, settings.hidden)
    fitted = descent.descend(
        descent.initial_weights(sizes.ranker_shapes(), settings.seed + 1),
        descent.bound(_loss, items, offset),
        training,
        lambda weights: -float(np.mean([_misfit(items, later, weights, b) for b in held_out])),
        settings,
        progress,
    )
    # The network has no other biases, so scaling these scales its logits.
    scaled = {
        name: SHARPNESS * fitted.weights[name] for name in ("context_table", "mix_item", "id_bias")
    }
    return replace(fitted, weights={**fitted.weights, **scaled})


def _offset(examples: Examples) -> float:
    """The log odds to add to all, so that a network of zeros predicts the mean reward."""
    rate = np.clip(examples.reward.mean(), 1e-6, 1 - 1e-6)
    offset = np.log(rate / (1 - rate))
    for _ in range(0 if examples.known_logit is None else 10):
        offset += np.log(rate / scipy.special.expit(offset + examples.known_logit).mean())
    return float(offset)


def ranker_logits(
    items: EncodedItems, weights: NetworkWeights, batch: Minibatch, places: Array
) -> Array:
    some = EncodedItems(items.ids[places], items.features.take(places))
    contexts = networks.context_vectors(weights, batch.contexts)
    ranked: Array = networks.ranker_logits(weights, contexts, *networks.item_vectors(weights, some))
    return ranked


def _loss(
    items: EncodedItems, offset: float, weights: NetworkWeights, batch: Minibatch, key: Array
) -> Array:
    unseen = jax.random.randint(key, (len(batch.item), _UNSEEN_ITEMS), 0, len(items.ids))
    scored = offset + ranker_logits(
        items, weights, batch, jnp.hstack([batch.item[:, None], unseen])
    )
    shown: Array = optax.sigmoid_binary_cross_entropy(
        scored[:, 0] + batch.known_logit, batch.reward
    )
    return shown.mean() + _UNSEEN_WEIGHT * jax.nn.softplus(scored[:, 1:]).mean()


@jax.jit
def _misfit(items: EncodedItems, offset: float, weights: NetworkWeights, batch: Minibatch) -> Array:
    scored = offset + ranker_logits(items, weights, batch, batch.item[:, None])[:, 0]
    return jnp.mean(optax.sigmoid_binary_cross_entropy(scored + batch.known_logit, batch.reward))
