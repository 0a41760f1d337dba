"""A vector index: the items in clusters, of which a search scores only the most promising."""

import numpy as np

from propense_policies.arrays import Ints
from propense_policies.catalogue.filters import Mask
from propense_policies.features.vocabulary import Array

_SEARCHED = 2_000  # eligible items, at least
_ROUNDS, _SAMPLED_PER_CLUSTER, _AT_ONCE = 6, 40, 20_000


class VectorIndex:
    """Finds the items whose vectors have the largest products with a query, plus their biases.

    This is an inverted file (Sivic and Zisserman, 2003).
    """

    def __init__(self, vectors: Array, biases: Array) -> None:
        points = np.column_stack([vectors, biases]).astype(np.float32)
        count = max(int(len(points) ** 0.5), 1) if len(points) > _SEARCHED else 1
        random = np.random.default_rng(0)
        sample = random.permutation(points)[: _SAMPLED_PER_CLUSTER * count]
        centres = sample[:count]
        for _ in range(_ROUNDS):
            centres = _means(sample, _nearest(sample, centres), centres)
        cluster_of = _nearest(points, centres)
        self._order = cluster_of.argsort(kind="stable")
        self._points, self._centres = points[self._order], _means(points, cluster_of, centres)
        self._sizes = np.bincount(cluster_of, minlength=count)
        self._starts = self._sizes.cumsum() - self._sizes
        apart = ((points - self._centres[cluster_of]) ** 2).mean(axis=1)
        self._spreads = np.sqrt(np.bincount(cluster_of, apart, count) / np.maximum(self._sizes, 1))

    def search(self, query: Array, places: Ints, mask: Mask, count: int) -> tuple[Ints, Array]:
        """The `places` and the scores of the best of the items whose places the mask allows."""
        query = np.append(query, 1).astype(np.float32)
        promise = self._centres @ query + 2 * self._spreads * np.sqrt(query @ query)
        clusters, reach = promise.argsort()[::-1], _SEARCHED
        ends = self._sizes[clusters].cumsum()
        while True:
            some = clusters[: ends.searchsorted(reach) + 1]
            sizes = self._sizes[some]
            rows = np.arange(sizes.sum()) + (self._starts[some] - ends[: len(some)] + sizes).repeat(
                sizes
            )
            rows = rows[mask[places[self._order[rows]]]]
            if len(rows) >= max(count, _SEARCHED // 4) or reach >= ends[-1]:
                break
            reach *= 4
        scores = self._points[rows] @ query
        best = scores.argpartition(-count)[-count:] if len(rows) > count else slice(None)
        return places[self._order[rows[best]]], scores[best]


def _nearest(points: Array, centres: Array) -> Ints:
    halves = (centres**2).sum(axis=1) / 2
    parts = (points[start : start + _AT_ONCE] for start in range(0, len(points), _AT_ONCE))
    return np.concatenate([(some @ centres.T - halves).argmax(axis=1) for some in parts])


def _means(points: Array, cluster_of: Ints, earlier: Array) -> Array:
    sums, sizes = np.zeros_like(earlier), np.bincount(cluster_of, minlength=len(earlier))[:, None]
    np.add.at(sums, cluster_of, points)
    return np.where(sizes > 0, sums / np.maximum(sizes, 1), earlier).astype(np.float32)
