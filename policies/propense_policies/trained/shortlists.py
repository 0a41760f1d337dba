"""The probabilities that a trained model serves, in a size that the catalogue does not affect."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from propense_policies.arrays import Floats, Ints, sums_by
from propense_policies.features.vocabulary import Array
from propense_policies.retrieval import Lookup, Shortlist
from propense_policies.trained import networks
from propense_policies.trained.model import TrainedModel
from propense_policies.trained.networks import NetworkWeights
from propense_policies.visits import Item

# In one stage, this many items keep their own probability and the others share what is left.
LISTED = 256
SETS = 8

_BLOCK = 16
_RUNNING = np.triu(np.ones((_BLOCK, _BLOCK), np.float32))  # A product with it is a running sum.
_NEARLY = 1 - 1e-6  # so that rounding cannot take a point past the last sum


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
        drawn = np.sort(_draws(weights, sets * size, self._random).reshape(visits, sets, size))
        flat = drawn.reshape(visits, -1)
        vectors, biases = (one.take(flat, axis=0) for one in self._for_ranker)
        logits = _ranker_logits(self._model.ranker, contexts, vectors) + biases
        logits = logits.reshape(drawn.shape).astype(np.float64)
        shares = np.exp(logits - logits.max(axis=2, keepdims=True))
        shares[..., 1:] *= drawn[..., 1:] != drawn[..., :-1]  # a set holds an item once
        shares /= sets * shares.sum(axis=2, keepdims=True)

        # One sort for all the visits, each of whose places are moved past those of the last.
        apart = weights.shape[1] * np.arange(visits + 1)
        distinct, place_of = np.unique(flat + apart[:-1, None], return_inverse=True)
        totals, ends = sums_by(place_of.ravel(), shares.ravel()), distinct.searchsorted(apart)
        places = distinct % weights.shape[1]
        return [(places[start:end], totals[start:end]) for start, end in pairwise(ends.tolist())]


def _draws(weights: Array, count: int, random: np.random.Generator) -> Ints:
    """So many places for each row, in proportion to its weights.

    It draws a block of places and then one of those, since a whole running sum would take longer.
    """
    if spare := -weights.shape[1] % _BLOCK:
        weights = np.pad(weights, [(0, 0), (0, spare)])
    blocks = weights.reshape(-1, _BLOCK)
    edges = (blocks @ _RUNNING[:, -1]).reshape(len(weights), -1).cumsum(axis=1, dtype=np.float64)
    points = random.random((len(weights), count)) * edges[:, -1:]
    drawn = np.array([row.searchsorted(at, "right") for row, at in zip(edges, points, strict=True)])
    own = blocks.take(drawn + edges.shape[1] * np.arange(len(weights))[:, None], axis=0)
    sums = own.reshape(-1, _BLOCK) @ _RUNNING
    within = (sums > random.random((len(sums), 1), np.float32) * _NEARLY * sums[:, -1:]).argmax(1)
    return np.asarray(_BLOCK * drawn + within.reshape(drawn.shape))


def _ranker_logits(weights: NetworkWeights, contexts: Array, items: Array) -> Array:
    """As in `networks`, but for the biases. Each context is folded into one matrix first."""
    mix = contexts[:, :, None] * weights["mix_product"] + weights["mix_item"]
    hidden = items @ mix
    hidden += (contexts @ weights["mix_context"])[:, None]
    np.maximum(hidden, 0, out=hidden)
    return hidden @ weights["mix_out"] + (items @ contexts[:, :, None])[..., 0]


def _top(weights: Array, excluded: Ints) -> tuple[Ints, Floats]:
    total = weights.sum(dtype=np.float64)
    weights[excluded] = -1.0  # below eligible items whose weight has underflowed
    count = min(LISTED, len(weights) - len(excluded))
    places = np.sort(np.argpartition(weights, -count)[-count:])
    return places, weights[places].astype(np.float64) / total
