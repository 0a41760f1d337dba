"""A catalogue's log as examples: a sample of bounded size, in which rewarded rows are dense."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from propense.evaluation.pipeline.block import Block
from propense.training.examples import Examples
from propense_policies.arrays import Floats, Ints, pick
from propense_policies.catalogue.signals import signal_effects, signal_rows
from propense_policies.reward_models.ranker import fit_curves
from propense_policies.visits import Feedback, Item, ids_of

MOST_HITS, MOST_MISSES = 100_000, 150_000
_MOST_ITEMS = 50_000  # The generator scores them all in each step.


class _Rows(NamedTuple):
    contexts: NDArray[Any]
    ids: NDArray[Any]
    features: NDArray[Any]
    levels: NDArray[Any]  # (rows, signals)
    propensity: Floats
    reward: Floats
    lot: Floats  # A row stays in the sample while this is under its chance.

    @classmethod
    def of(cls, block: Block, rows: Ints, lots: Floats) -> "_Rows":
        visits = block.visits
        shown = block.at_logged_arm(visits.candidates)[rows]
        described = signal_rows(visits.items).take(shown)
        objects = (
            pick(visits.contexts, visits.context_of[rows]),
            pick(ids_of(visits.items), shown),
            described.own_fields,
        )
        contexts, ids, features = (np.fromiter(some, object, len(rows)) for some in objects)
        outcomes = block.propensity[rows], block.reward[rows]
        return cls(contexts, ids, features, described.levels.T, *outcomes, lots[rows])

    @classmethod
    def join(cls, parts: Iterable["_Rows"]) -> "_Rows":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: NDArray[Any]) -> "_Rows":
        return _Rows(*(column[rows] for column in self))


class _Sample:
    """A row with the reward r counts as r of a hit and 1 − r of a miss. Each kind has a rate."""

    def __init__(self, seed: int, limits: tuple[int, int]) -> None:
        self._random, self._limits = np.random.default_rng(seed), limits
        self._rates, self._parts = np.ones(2), list[_Rows]()

    def _chances(self, reward: Floats) -> Floats:
        return np.asarray(self._rates[0] * reward + self._rates[1] * (1 - reward))

    def _hits(self, reward: Floats) -> Floats:
        return np.asarray(self._rates[0] * reward / self._chances(reward))

    def add(self, block: Block) -> None:
        lots = self._random.random(len(block))
        self._parts.append(
            _Rows.of(block, np.flatnonzero(lots < self._chances(block.reward)), lots)
        )
        rows = _Rows.join(self._parts)
        while True:
            hits = self._hits(rows.reward).sum()
            if not (is_over := np.array([hits, len(rows.lot) - hits]) > self._limits).any():
                break
            self._rates[is_over] *= 0.8
            rows = rows.take(rows.lot < self._chances(rows.reward))
        self._parts = [rows]

    def rows(self) -> _Rows:
        """With rewards that keep every loss's minimum, but for a shift of all the log odds."""
        rows = self._parts[0]
        return rows._replace(reward=self._hits(rows.reward))


def read_shelves(
    blocks: Iterable[Block], split: int, row_count: int, seed: int
) -> tuple[Examples, int, Floats]:
    """A sample of the rows before `split`, then all the others, and the signals' fitted curves.

    The number is that of the sampled. The catalogue is the items that were most rewarded and shown.
    """
    sample, later, start = _Sample(seed, (MOST_HITS, MOST_MISSES)), [], 0
    for block in blocks:
        if start < split:
            sample.add(block.take(slice(split - start)))
        some = np.arange(max(split - start, 0), min(row_count - start, len(block)))
        later.append(_Rows.of(block, some, np.zeros(len(block))))
        if (start := start + len(block)) >= row_count:
            break
    sampled = sample.rows()
    rows, worth = _Rows.join([sampled, *later]), Counter[str]()
    for id, reward in zip(rows.ids.tolist(), rows.reward.tolist(), strict=True):
        worth[id] += 1 + round(100 * reward)
    places = {id: place for place, (id, _) in enumerate(worth.most_common(_MOST_ITEMS))}
    is_kept = np.array([id in places for id in rows.ids.tolist()])
    rows, count = rows.take(is_kept), int(is_kept[: len(sampled.lot)].sum())
    latest = dict(zip(rows.ids.tolist(), rows.features.tolist(), strict=True))
    feedback = Feedback(
        rows.contexts.tolist(),
        np.arange(len(rows.lot)),
        [Item(id, latest[id]) for id in places],
        np.array([places[id] for id in rows.ids.tolist()]),
        np.ones(len(rows.lot)),
        rows.reward,
        rows.reward**2,
    )
    curves = fit_curves(sampled.levels, sampled.contexts.tolist(), sampled.reward)
    effects = signal_effects(curves, rows.levels.T)
    return replace(Examples.of(feedback, rows.propensity), known_logit=effects), count, curves
