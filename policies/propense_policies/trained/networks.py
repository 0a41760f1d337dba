"""The generator and the ranker, written once for numpy and JAX.

Each is a dictionary of float32 arrays. Both have a context tower and an item tower. The generator
joins them by a dot product, so it can score a whole catalogue; the ranker adds a network over both.
"""

from collections.abc import Mapping
from typing import NamedTuple

from propense_policies.features.vocabulary import Array, Bags

NetworkWeights = Mapping[str, Array]


class EncodedItems(NamedTuple):
    """Items as the networks take them."""

    ids: Array  # 1 + the place in the model's catalogue, or 0 for an item that it does not know
    features: Bags


class Sizes(NamedTuple):
    """The sizes from which the shapes of a network's weights follow."""

    context_slots: int
    feature_slots: int
    items: int
    width: int
    hidden: int

    def generator_shapes(self) -> dict[str, tuple[int, ...]]:
        width, hidden = self.width, self.hidden
        return {
            "context_table": (self.context_slots, width),
            "context_in": (width, hidden),
            "context_out": (hidden, width),
            "id_table": (self.items + 1, width),
            "feature_table": (self.feature_slots, width),
            "item_in": (width, hidden),
            "item_out": (hidden, width),
            "id_bias": (self.items + 1,),
        }

    def ranker_shapes(self) -> dict[str, tuple[int, ...]]:
        mix = dict.fromkeys(("mix_context", "mix_item", "mix_product"), (self.width, self.hidden))
        return {**self.generator_shapes(), **mix, "mix_out": (self.hidden,)}


def _relu(values: Array) -> Array:
    return values * (values > 0)


def _pooled(table: Array, bags: Bags) -> Array:
    return (table[bags.slots] * bags.weights[..., None]).sum(axis=-2)


def context_vectors(weights: NetworkWeights, contexts: Bags) -> Array:
    pooled = _pooled(weights["context_table"], contexts)
    return pooled + _relu(pooled @ weights["context_in"]) @ weights["context_out"]


def item_vectors(weights: NetworkWeights, items: EncodedItems) -> tuple[Array, Array]:
    """Each item's vector and its bias."""
    pooled = weights["id_table"][items.ids] + _pooled(weights["feature_table"], items.features)
    vectors = pooled + _relu(pooled @ weights["item_in"]) @ weights["item_out"]
    return vectors, weights["id_bias"][items.ids]


def generator_logits(contexts: Array, items: Array, biases: Array) -> Array:
    """The generator's (n, K) logits, from (n, width) contexts and (K, width) items."""
    return contexts @ items.T + biases


def ranker_logits(weights: NetworkWeights, contexts: Array, items: Array, biases: Array) -> Array:
    """The ranker's (n, k) logits, from (n, width) contexts and ([n,] k, width) items."""
    product = contexts[:, None, :] * items
    hidden = product @ weights["mix_product"] + items @ weights["mix_item"]
    hidden = _relu(hidden + (contexts @ weights["mix_context"])[:, None, :])
    return product.sum(axis=-1) + hidden @ weights["mix_out"] + biases
