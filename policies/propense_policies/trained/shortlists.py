"""The probabilities that a trained model serves, in a size that the catalogue does not affect."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from propense_policies.arrays import Floats, Ints, sums_by
from propense_policies.features.vocabulary import Array
from propense_policies.retrieval import Lookup, Shortlist
from propense_policies.trained import networks
from propense_policies.trained.model import TrainedModel
from propense_policies.visits import Item

# In one stage, this many items keep their own probability and the others share what is left.
LISTED = 256
SETS = 8


class ItemVectors(NamedTuple):
    """Some items' vectors and biases, for the generator and for any ranker."""

    generator: tuple[Array, Array]
    ranker: tuple[Array, Array] | None

    @classmethod
    def of(cls, model: TrainedModel, items: Sequence[Item]) -> "ItemVectors":
        encoded = model.encode(items)
        of_ranker = networks.item_vectors(model.ranker, encoded) if model.ranker else None
        return cls(networks.item_vectors(model.generator, encoded), of_ranker)


class TrainedRetriever:
    """A trained model over some items, whose vectors it works out once."""

    def __init__(
        self,
        model: TrainedModel,
        items: Sequence[Item],
        random: np.random.Generator,
        stages: int = 2,
        sets: int = SETS,
    ) -> None:
        self._model, self._random, self._stages, self._sets = model, random, stages, sets
        self._for_generator, self._for_ranker = ItemVectors.of(model, items)

    def shortlists(self, lookups: Sequence[Lookup], floor: float) -> list[Shortlist]:
        """For each visit, the distribution over the items whose places it does not exclude.

        In two stages it is the ranker's distribution averaged over several candidate sets. The
        sets are drawn before the arm, so it is the arm's exact distribution given those sets,
        and the floor keeps every item of the catalogue possible whichever sets come up.
        """
        model, (contexts, excluded) = self._model, zip(*lookups, strict=True)
        bags = model.contexts.bags(contexts)
        logits = networks.generator_logits(
            networks.context_vectors(model.generator, bags), *self._for_generator
        )
        for row, places in zip(logits, excluded, strict=True):
            row[places] = -np.inf
        logits -= logits.max(axis=1, keepdims=True)
        weights = np.exp(logits, out=logits)
        counts = [weights.shape[1] - len(places) for places in excluded]
        if model.ranker is None or self._stages == 1:
            listed = [_top(*one) for one in zip(weights, excluded, strict=True)]
        else:
            listed = self._ranked(networks.context_vectors(model.ranker, bags), weights)
        return [
            Shortlist.floored(*one, count, floor) for one, count in zip(listed, counts, strict=True)
        ]

    def _ranked(self, contexts: Array, weights: Array) -> list[tuple[Ints, Floats]]:
        assert self._model.ranker is not None
        assert self._for_ranker is not None
        visits, sets, size = len(weights), self._sets, self._model.set_size
        edges = weights.cumsum(axis=1, dtype=np.float64)
        points = self._random.random((visits, sets * size)) * edges[:, -1:]
        drawn = np.array(
            [row.searchsorted(at, "right") for row, at in zip(edges, points, strict=True)]
        )
        drawn = np.sort(drawn.reshape(visits, sets, size))

        flat = drawn.reshape(visits, -1)
        vectors, biases = self._for_ranker
        logits = networks.ranker_logits(self._model.ranker, contexts, vectors[flat], biases[flat])
        logits = logits.reshape(drawn.shape).astype(np.float64)
        shares = np.exp(logits - logits.max(axis=2, keepdims=True))
        shares[..., 1:] *= drawn[..., 1:] != drawn[..., :-1]  # a set holds an item once
        shares /= sets * shares.sum(axis=2, keepdims=True)

        listed = []
        for places, row in zip(flat, shares.reshape(visits, -1), strict=True):
            distinct, place_of = np.unique(places, return_inverse=True)
            listed.append((distinct, sums_by(place_of, row)))
        return listed


def _top(weights: Array, excluded: Ints) -> tuple[Ints, Floats]:
    total = weights.sum(dtype=np.float64)
    weights[excluded] = -1.0  # below eligible items whose weight has underflowed
    count = min(LISTED, len(weights) - len(excluded))
    places = np.sort(np.argpartition(weights, -count)[-count:])
    return places, weights[places].astype(np.float64) / total
