"""Retrieves one visit's candidates, and works out their signals.

Nothing here depends on the draw that follows, so a propensity given the candidates is true.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from propense_policies.arrays import Floats, Ints
from propense_policies.catalogue import signals
from propense_policies.catalogue.filters import Mask, Term, grown
from propense_policies.catalogue.items import NOWHERE, Catalogue
from propense_policies.catalogue.neighbours import Learned
from propense_policies.catalogue.signals import Levels
from propense_policies.catalogue.tokens import TOKENS

NONE = np.zeros(0, np.int64)

_FOR_AFFINITY, _FOR_NEIGHBOURS, _FOR_LIKENESS, _FOR_LATELY = 200, 40, 30, 4  # of the latest items
_LATELY = 0.5 ** np.arange(_FOR_LATELY)[::-1, None]
_LIKENESS = np.float32(0.93) ** np.arange(_FOR_LIKENESS, dtype=np.float32)[::-1]
_FATIGUE = 1.5  # by which retrieval divides a score, as a power of e, for each passing over
_ALL_IF_AT_MOST, _SLOTS_PER_QUOTA, _MOST_QUOTAS = 64, 8, 7
_TOKENS_ASKED, _KEPT_POOLS, _POOL = 6, 256, 400


# Given the eligible places and about how many are wanted, some different places and their scores.
Source = Callable[[Mask, int], tuple[Ints, Any]]


class Past(NamedTuple):
    """What is known of a visit's unit, by places. Unknown items are NOWHERE."""

    liked: Ints = NONE  # the latest last
    barred: Ints = NONE
    shown: Ints = NONE
    looks: Floats = np.zeros(0)  # how likely it was to notice each of those


class ShelfQuery(NamedTuple):
    past: Past
    slots: int = 1
    terms: tuple[Term, ...] = ()
    like: Ints = NONE
    required: Ints = NONE  # that are candidates whatever else holds
    among: Ints | None = None  # in place of retrieval
    wanted_tokens: Ints = NONE
    others: Sequence[tuple[str, Source]] = ()  # further retrievers, by name


class Retrieved(NamedTuple):
    places: Ints  # from the most popular
    levels: Levels
    found_by: dict[str, Ints]


class _Pool(NamedTuple):
    """The available items that match a filter."""

    mask: Mask
    places: Ints
    popular: Ints  # the first few by popularity
    trending: Ints
    newest: Ints


class _Sums:
    """Sums by place, in an array that is far too long to make anew for each visit."""

    def __init__(self) -> None:
        self.array, self._used = np.zeros(1, np.float32), NONE

    def of(self, places: Ints, values: Any, size: int) -> Any:
        """They last until the next call."""
        self.array[self._used] = 0
        self.array, self._used = grown(self.array, size), places
        np.add.at(self.array, places, np.asarray(values, np.float32))
        self.array[NOWHERE] = 0
        return self.array


class Retrieval:
    """The retrievers of one catalogue. It is for one thread."""

    def __init__(self, catalogue: Catalogue, learned: Learned, random: np.random.Generator) -> None:
        self.catalogue, self.learned, self.random = catalogue, learned, random
        catalogue.reach(len(learned.ranks))
        self._pools: dict[tuple[Term, ...], _Pool] = {}
        self._changes = -1
        self.sums = [_Sums() for _ in range(7)]
        self.head = np.append(NOWHERE, learned.by_popularity[: len(learned.head_ranks) - 1])
        self.head_ranks = learned.head_ranks.astype(np.intp)
        self.ranks, self.popularity, self.trend = (
            learned.ranks,
            learned.popularity,
            learned.trend,
        )

    def eligible(self, terms: tuple[Term, ...]) -> Mask:
        return self._pool(terms).mask

    def _pool(self, terms: tuple[Term, ...]) -> _Pool:
        catalogue, learned = self.catalogue, self.learned
        if self._changes != catalogue.changes:
            self._pools, self._changes = {}, catalogue.changes
            for name in ("ranks", "popularity", "trend"):
                setattr(self, name, grown(getattr(self, name), len(catalogue.is_available)))
        if (pool := self._pools.pop(terms, None)) is None:
            mask = catalogue.is_available.copy()
            for term in terms:
                mask &= catalogue.filters.matching(term)
            popular = learned.by_popularity[: 20 * _POOL]
            if np.count_nonzero(mask[popular]) < _POOL:
                popular = learned.by_popularity
            lists = popular, learned.trending, catalogue.newest
            first = (some[mask[some]][:_POOL].astype(np.int64) for some in lists)
            pool = _Pool(mask, np.flatnonzero(mask).astype(np.int32), *first)
            if len(self._pools) >= min(_KEPT_POOLS, 32_000_000 // len(mask)):
                del self._pools[next(iter(self._pools))]
        self._pools[terms] = pool
        return pool

    def candidates(self, query: ShelfQuery, now_s: float) -> Retrieved:
        pool, past = self._pool(query.terms), query.past
        # The barred are taken out of the shared mask for a moment, since a copy would take long.
        barred = past.barred[pool.mask[past.barred]]
        pool.mask[barred] = False
        try:
            visit = _Visit(self, query, len(pool.mask))
            found = visit.retrieve(pool)
        finally:
            pool.mask[barred] = True
        places = _distinct(np.concatenate([query.required, *found.values()]))
        places = places[(-self.popularity.take(places)).argsort(kind="stable")]
        return Retrieved(places, visit.levels(places, now_s), found)


class _Visit:
    """The scores that one unit's past gives to the items that it leads to."""

    def __init__(self, retrieval: Retrieval, query: ShelfQuery, size: int) -> None:
        self._of, self._query, self._size = retrieval, query, size
        self._sums = iter(retrieval.sums)
        past, learned = query.past, retrieval.learned
        self._liked = liked = past.liked[past.liked != NOWHERE]
        self._passed_over = next(self._sums).of(past.shown, past.looks, size)
        self._own = next(self._sums).of(liked, 1, size)
        self._affinity: Any = np.zeros(len(retrieval.head))
        self._scores: dict[int, tuple[Ints, Any]] = {}  # by signal
        if len(liked):
            ranks = retrieval.ranks[liked[-_FOR_AFFINITY:]]
            rows = ranks[ranks < len(self._affinity)]
            others, weights = (
                one.take(rows, axis=0).ravel()
                for one in (retrieval.head_ranks, learned.head_weights)
            )
            self._affinity = np.bincount(others, weights, len(self._affinity))
            links, weights = self._links(ranks[-_FOR_NEIGHBOURS:])
            self._sum(signals.NEIGHBOURS, links, weights)
            latest = links[-_FOR_LATELY:]
            self._sum(signals.LATELY, latest, weights[-_FOR_LATELY:] * _LATELY[-len(latest) :])
        if len(query.like):
            self._sum(signals.LIKE, *self._links(retrieval.ranks[query.like]))
        self._taste = self._profile(liked[-_FOR_LIKENESS:], _LIKENESS)
        self._subject = self._profile(query.like, np.ones(len(query.like), np.float32))

    def _links(self, ranks: Any) -> tuple[Ints, Any]:
        learned = self._of.learned
        rows = ranks * (ranks < len(learned.links))
        links, weights = learned.links.take(rows, axis=0), learned.link_weights.take(rows, axis=0)
        return links.astype(np.intp), weights.astype(np.float32)

    def _sum(self, signal: int, places: Ints, weights: Any) -> None:
        self._scores[signal] = (
            places.ravel(),
            next(self._sums).of(places.ravel(), weights.ravel(), self._size),
        )

    def _weighed(self, places: Ints) -> tuple[Ints, Any]:
        """Some items' tokens, weighted by their rarity so that each item has a length of 1."""
        catalogue = self._of.catalogue
        tokens = catalogue.tokens.take(places, axis=0)[:, 1 : catalogue.width].astype(np.intp)
        weights = math.log(len(catalogue.places) + 1) - catalogue.commonness.take(tokens)
        np.maximum(weights, 0, out=weights)
        weights /= np.sqrt(np.vecdot(weights, weights) + 1e-9)[:, None]
        return tokens, weights

    def _profile(self, places: Ints, recency: Any) -> tuple[Ints, Any] | None:
        """The tokens of some items, and the sums by token of a mean that favours the last."""
        if not len(places):
            return None
        tokens, weights = self._weighed(places)
        weights *= (shares := recency[-len(places) :])[:, None] / shares.sum()
        is_shared = weights > 0
        tokens = tokens[is_shared]
        return tokens, next(self._sums).of(tokens, weights[is_shared], TOKENS)

    def _likeness(self, places: Ints, profile: tuple[Ints, Any]) -> Any:
        tokens, weights = self._weighed(places)
        return np.vecdot(weights, profile[1].take(tokens))

    def _best(self, mask: Mask, places: Ints, scores: Any, count: int) -> Ints:
        """The eligible places of highest score, allowing for passing over. They must all differ."""
        kept = (mask.take(places) & (scores > 0)).nonzero()[0]
        if len(places := places[kept]) <= count:
            return np.asarray(places)
        scores = scores[kept] * np.exp(-_FATIGUE * self._passed_over.take(places))
        return np.asarray(places[scores.argpartition(-count)[-count:]])

    def _with_tokens(self, tokens: Ints) -> Ints:
        learned = self._of.learned
        at = learned.tokens.searchsorted(tokens.astype(np.int32))
        return np.asarray(learned.with_token[at[learned.tokens[at] == tokens]].ravel())

    def retrieve(self, pool: _Pool) -> dict[str, Ints]:
        """What each retriever finds."""
        query, mask, of = self._query, pool.mask, self._of
        if query.among is not None:
            return {"request": query.among[mask[query.among]]}
        share = min(math.ceil(query.slots / _SLOTS_PER_QUOTA), _MOST_QUOTAS)
        few = _ALL_IF_AT_MOST * share
        may_be_few = len(pool.places) <= few + len(query.past.barred)
        if may_be_few and len(left := pool.places[mask[pool.places]]) <= few:
            return {"all": left.astype(np.int64)}
        popular = pool.popular[mask[pool.popular]]
        found = {"neighbours": self._best(mask, of.head, self._affinity, 20 * share)}
        for signal, name, count in _LINKED:
            if signal in self._scores:
                places, sums = self._scores[signal]
                places = _distinct(places[mask.take(places)])
                best = self._best(mask, places, sums.take(places), count * share)
                found[name] = np.concatenate([found.get(name, NONE), best])
        if profile := self._subject or self._taste:
            tokens = _distinct(profile[0])
            places = self._with_tokens(tokens[profile[1][tokens].argsort()[-_TOKENS_ASKED:]])
            places = _distinct(np.concatenate([places[mask.take(places)], pool.newest[:20]]))
            count = (12 if self._subject else 6) * share
            found["alike"] = self._best(mask, places, self._likeness(places, profile), count)
        wanted = max(34 * share - sum(map(len, found.values())), 8 * share)
        popular = popular[: wanted + len(query.past.shown)]
        unseen = self._best(mask, popular, of.popularity.take(popular), wanted)
        found["popular"] = np.concatenate([popular[: max(query.slots, 5)], unseen])
        trending = pool.trending[: 4 * share + len(query.past.shown) + len(query.past.barred)]
        found["trending"] = self._best(mask, trending, of.trend.take(trending), 4 * share)
        # Of the newest, the later are the likelier to be picked.
        picks = of.random.random(3 * share) ** 4 * len(pool.newest)
        newest = pool.newest[picks.astype(np.intp)] if len(pool.newest) else NONE
        found["new"] = newest[mask[newest]]
        if len(query.wanted_tokens):
            places = _distinct(self._with_tokens(query.wanted_tokens))
            found["earning"] = self._best(mask, places, 1 + of.popularity[places], 6 * share)
        for name, retrieve in query.others:
            count = (4 if name == "earning" else 16) * share
            best = self._best(mask, *retrieve(mask, count + len(query.past.shown)), count)
            found[name] = np.concatenate([found.get(name, NONE), best])
        short = 40 * share - sum(map(len, found.values()))
        found["random"] = self._at_random(
            pool, max(short, 3 * share, query.slots * (len(popular) < query.slots))
        )
        return found

    def _at_random(self, pool: _Pool, count: int) -> Ints:
        """So many different eligible places, or all that there are."""
        random, places = self._of.random, pool.places
        drawn = places[(random.random(count) * len(places)).astype(np.intp)]
        if len(set(drawn.tolist())) < count or not pool.mask[drawn].all():
            many = min(count + len(self._query.past.barred), len(places))
            drawn = places[random.choice(len(places), many, replace=False)]
        return drawn[pool.mask[drawn]][:count].astype(np.int64)

    def levels(self, places: Ints, now_s: float) -> Levels:
        of, values = self._of, np.zeros((len(signals.SIGNALS), len(places)), np.float32)
        ranks = of.ranks[places]
        values[signals.AFFINITY] = np.maximum(
            self._affinity.take(ranks * (ranks < len(self._affinity))), 0
        )
        for signal, (_, sums) in self._scores.items():
            values[signal] = sums[places]
        if self._taste:
            values[signals.LIKENESS] = self._likeness(places, self._taste)
        if self._subject:
            values[signals.LIKE] += 0.1 * self._likeness(places, self._subject)
        values[signals.POPULARITY], values[signals.TREND] = (
            of.popularity[places],
            of.trend[places],
        )
        first_s = of.catalogue.first_added_s
        values[signals.NEWNESS] = (of.catalogue.added_s[places] - first_s) / max(now_s - first_s, 1)
        values[signals.PASSED_OVER] = self._passed_over[places]
        values[signals.OWN_EVENTS], values[signals.UNIT_ITEMS] = self._own[places], len(self._liked)
        return signals.levels_of(values)


# The signals that go by neighbours, with each one's retriever and how many it finds.
_LINKED = (
    (signals.NEIGHBOURS, "neighbours", 10),
    (signals.LATELY, "lately", 6),
    (signals.LIKE, "like", 16),
)


def _distinct(places: Any) -> Ints:
    """As `np.unique`, in a third of the time for a few hundred."""
    (places := places.astype(np.int32)).sort()
    is_first = np.empty(len(places), bool)
    is_first[:1], is_first[1:] = True, places[1:] != places[:-1]
    return np.asarray(places[is_first], np.int64)
