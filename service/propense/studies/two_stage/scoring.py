"""A trained network's logits over a whole catalogue."""

import numpy as np

from propense_policies.arrays import Floats, Ints
from propense_policies.features.vocabulary import Bags
from propense_policies.trained import networks
from propense_policies.trained.networks import Items, NetworkWeights


class CatalogueLogits:
    """A network with its items' vectors, which are worked out once for all contexts."""

    def __init__(self, weights: NetworkWeights, items: Items) -> None:
        self._weights = weights
        self._vectors, self._biases = networks.item_vectors(weights, items)

    def as_generator(self, contexts: Bags) -> Floats:
        vectors = networks.context_vectors(self._weights, contexts)
        logits = networks.generator_logits(vectors, self._vectors, self._biases)
        return np.asarray(logits, np.float64)

    def as_ranker(self, contexts: Bags, places: Ints) -> Floats:
        """The ranker's logits of `places`: (contexts, k), or (k,) if they share their items."""
        vectors = networks.context_vectors(self._weights, contexts)
        items = self._vectors[places], self._biases[places]
        return np.asarray(networks.ranker_logits(self._weights, vectors, *items), np.float64)
