"""What the retrievers learn from everyone's events: what is popular, and what goes with what."""

from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from propense_policies.arrays import Floats, Ints
from propense_policies.catalogue.items import NOWHERE
from propense_policies.catalogue.tokens import TOKENS

_HEAD, _HEAD_WIDTH, _RIDGE = 2_500, 192, 300.0  # the most popular items, for EASE
_LINKED, _LINKS, _SHRINKAGE = 200_000, 32, 5.0  # the items that have neighbours
_PRODUCTS_AT_ONCE, _MOST_PRODUCTS = 4_000_000, 300_000_000
_PER_TOKEN = 16
_HALF_LIFE_S, _TRENDING_SHARE = 60 * 86_400, 0.05


class Interactions(NamedTuple):
    """Events with an item that count in its favour."""

    units: NDArray[np.integer]  # numbered from 0
    places: NDArray[np.integer]
    weights: NDArray[np.floating]
    times_s: NDArray[Any]


@dataclass(frozen=True)
class Learned:
    """Arrays by place, which reach as far as the catalogue did then."""

    popularity: NDArray[np.float32]
    trend: NDArray[np.float32]
    by_popularity: NDArray[np.int32]  # the places that have any, from the most
    trending: NDArray[np.int32]
    # Each place's position in `by_popularity` from 1, or else 0. Both tables have a row for each
    # of the first so many, after an empty one.
    ranks: NDArray[np.int32]
    head_ranks: NDArray[np.int16]
    head_weights: NDArray[np.float32]
    links: NDArray[np.int32]  # places
    link_weights: NDArray[np.float16]
    # The most popular of the items that have each token, for the tokens that several have.
    tokens: NDArray[np.int32]
    with_token: NDArray[np.int32]

    @classmethod
    def nothing(cls) -> "Learned":
        none = np.zeros(0, np.int64)
        return learn(Interactions(none, none, np.zeros(0), np.zeros(0)), np.zeros((1, 2), np.int32))

    @property
    def arrays(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}


def learn(seen: Interactions, tokens: NDArray[np.int32]) -> Learned:
    """`tokens` has a row for each place."""
    size, shape = len(tokens), (int(seen.units.max(initial=0)) + 1, len(tokens))
    age_s = (seen.times_s.max(initial=0) - seen.times_s).astype(np.float32)
    liked, popularity, trend = _by_unit(seen, seen.weights, shape), np.zeros(size), np.zeros(size)
    if len(age_s):
        popularity = _by_unit(seen, seen.weights * 0.5 ** (age_s / _HALF_LIFE_S), shape).sum(axis=0)
        is_recent = age_s <= np.quantile(age_s, _TRENDING_SHARE)
        trend = _by_unit(seen, seen.weights * is_recent, shape).sum(axis=0)
    order = np.argsort(-popularity, kind="stable")[: np.count_nonzero(popularity)]
    ranks = np.zeros(size, np.int32)
    ranks[order] = np.arange(1, len(order) + 1)
    liked = liked[:, order[:_LINKED]]
    links, link_weights = _cosine_neighbours(liked)
    head_ranks, head_weights = _ease(liked[:, :_HEAD])
    return Learned(
        popularity.astype(np.float32),
        trend.astype(np.float32),
        order.astype(np.int32),
        np.argsort(-trend, kind="stable")[: min(np.count_nonzero(trend), 1_000)].astype(np.int32),
        ranks,
        head_ranks.astype(np.int16),
        head_weights.astype(np.float32),
        np.append(NOWHERE, order)[links].astype(np.int32),
        link_weights.astype(np.float16),
        *_by_token(tokens, popularity),
    )


def _by_unit(seen: Interactions, weights: Any, shape: tuple[int, int]) -> Any:
    """However often a unit has had an item, that counts for at most 1."""
    matrix = scipy.sparse.csc_array((weights.astype(np.float32), (seen.units, seen.places)), shape)
    np.minimum(matrix.data, 1, out=matrix.data)
    return matrix


def _ease(liked: Any) -> tuple[Ints, Floats]:
    """Each item's largest weights in the regression of every item on all others (Steck, 2019)."""
    count = liked.shape[1]
    ranks, weights = (
        np.zeros((count + 1, _HEAD_WIDTH), np.int64),
        np.zeros((count + 1, _HEAD_WIDTH)),
    )
    if count > 1:
        gram = (liked.T @ liked).toarray() + _RIDGE * np.eye(count, dtype=np.float32)
        inverse = np.linalg.inv(gram)
        dense = np.eye(count, dtype=np.float32) - inverse / np.diag(inverse)
        width = min(_HEAD_WIDTH, count)
        largest = np.argpartition(-np.abs(dense), width - 1, axis=1)[:, :width]
        ranks[1:, :width], weights[1:, :width] = largest + 1, np.take_along_axis(dense, largest, 1)
    return ranks, weights


def _cosine_neighbours(liked: Any) -> tuple[Ints, Floats]:
    """Each item's nearest by who has had them, as ranks. Where events are many, some units do."""
    by_unit, count = liked.tocsr(), liked.shape[1]
    products = np.cumsum(np.diff(by_unit.indptr)[::-1].astype(np.int64) ** 2)
    by_unit = by_unit[by_unit.shape[0] - max(int(products.searchsorted(_MOST_PRODUCTS)), 1) :]
    scales = (by_unit.sum(axis=0) + _SHRINKAGE) ** -0.5
    by_unit = scipy.sparse.csr_array(by_unit * scales.astype(np.float32))
    by_item = by_unit.T.tocsr()
    work = np.cumsum((by_item > 0) @ np.diff(by_unit.indptr).astype(np.int64))
    cuts = np.unique(
        [0, *work.searchsorted(range(0, work[-1] if count else 0, _PRODUCTS_AT_ONCE)), count]
    )
    links, weights = (
        np.zeros((count + 1, _LINKS), np.int32),
        np.zeros((count + 1, _LINKS), np.float32),
    )
    for start, stop in pairwise(cuts):
        block = (by_item[start:stop] @ by_unit).tocoo()
        is_other = block.row + start != block.col
        nearness = (block.data[is_other] * _STEPS).astype(np.int64)
        rows, at, levels, columns = _largest(
            block.row[is_other], nearness, block.col[is_other], _LINKS
        )
        links[start + 1 + rows, at], weights[start + 1 + rows, at] = columns + 1, levels / _STEPS
    return links, weights


_STEPS = (1 << 20) - 1


def _largest(rows: Any, levels: Ints, columns: Any, most: int) -> tuple[Ints, Ints, Ints, Ints]:
    """The `most` entries of highest level in each row, with their positions there.

    All three are packed into one number, as sorting those is many times quicker than `argsort`.
    """
    packed = rows.astype(np.int64) << 42
    packed |= (_STEPS - levels) << 22
    packed |= columns
    packed.sort()
    rows = packed >> 42
    is_first = np.append(np.ones(min(most, len(rows)), bool), rows[most:] != rows[:-most])
    packed, rows = packed[is_first], rows[is_first]
    at = np.arange(len(rows)) - rows.searchsorted(rows)
    return rows, at, _STEPS - (packed >> 22 & _STEPS), packed & (1 << 22) - 1


def _by_token(tokens: NDArray[np.int32], popularity: Floats) -> tuple[Any, Any]:
    own = tokens[:, 1:]
    counts = np.bincount(own.ravel(), minlength=TOKENS)
    counts[0] = 0
    shared = np.sort(
        np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts > 1), _LINKED)]
    )
    row_of = np.full(TOKENS, -1, np.int32)
    row_of[shared] = np.arange(len(shared))
    levels = np.minimum(1_000 * np.log1p(popularity), _STEPS).astype(np.int64)
    lists = np.zeros((len(shared) + 1, _PER_TOKEN), np.int32)
    # Some places at a time, each beside the best so far, so that the memory needed stays small.
    for start in range(0, len(own), 100_000):
        some = row_of[own[start : start + 100_000]]
        places = np.concatenate([start + np.nonzero(some >= 0)[0], lists[lists > 0]])
        rows: Any = np.concatenate([some[some >= 0], np.nonzero(lists)[0]])
        rows, at, _, best = _largest(rows, levels[places], places, _PER_TOKEN)
        lists[rows, at] = best
    return np.append(shared, TOKENS).astype(np.int32), lists
