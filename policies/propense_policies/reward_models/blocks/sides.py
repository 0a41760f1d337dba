"""The factors that suit the fields of the examples' contexts, or of their arms."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from operator import ne
from typing import Any

import numpy as np

from propense_policies.features.factors import MAX_LEVELS, Factor, Levels, Parabola, Rank, Steps
from propense_policies.features.fields import LONG_TEXT, MAX_CATEGORY_LENGTH
from propense_policies.features.rows import LISTS, NUMBERS, Rows, is_vector
from propense_policies.features.vectors import Clusters, Components, Ranks, Vector
from propense_policies.features.words import AnyWords, WordWeights, has_phrases, is_prose

MAX_FIELDS = 1024
FEW_LEVELS, _PAIRED_LEVELS = 16, 32
_STEPS = (2, 8, 32)
_ROWS_PER_STEP = 20
_TIME_UNITS = (1, 1e3, 1e6, 1e9)  # to a second, in times since 1970
COMPONENTS = 16
_CLUSTERS = (16, 64)
_FEW_RUNS = 4
_SAMPLED_LISTS = 100
_MOST_TEXTS = 6  # fields whose words are matched


class Side:
    """The factors of one table: the contexts, or the arms' features."""

    def __init__(
        self, table: Rows, longest_spread: int, most_words: int, random: np.random.Generator
    ) -> None:
        self._table, self._random, self._most_words = table, random, most_words
        self._longest_spread = longest_spread  # of a vector whose numbers also count one by one
        self.factors: list[Factor] = []
        self.vectors: list[Vector] = []
        counts = Counter(chain.from_iterable(table)).most_common()
        self.fields = [field for field, _ in counts[:MAX_FIELDS]]
        self.left_out = {field for field, _ in counts[MAX_FIELDS:]}
        self.timestamps: set[str] = set()
        self.ranks: list[Rank] = []
        for field, count in counts[:MAX_FIELDS]:
            if count > 1:
                self._add_field(field, count)
        if len(self.ranks) > 3:
            self._add_components(Ranks(self.ranks))

    def _add_field(self, field: str, count: int) -> None:
        table, types = self._table, self._table.types(field)
        if not types.isdisjoint(LISTS):
            lengths = Counter(len(value) for value in table.column(field) if is_vector(value))
            # Lists of whole numbers may be ids, so they are tried as tags too.
            for length, rows in lengths.most_common(1):
                if rows > 0.9 * count or np.ndarray in types:
                    self._add_vector(field, length)
                    if not _are_whole(table.column(field)[-_SAMPLED_LISTS:]):
                        return
        if is_prose(table, field) and (words := WordWeights.fit(table, field, self._most_words)):
            self.factors.append(words)
        if not types.isdisjoint(NUMBERS):
            self._add_number(field, None)
        if not types <= {float, type(None)} or len(np.unique(table.numbers(field))) <= FEW_LEVELS:
            self._add_levels(field, is_number=types <= {*NUMBERS, type(None)})

    def _add_levels(self, field: str, is_number: bool) -> None:
        counts, most_tags = Levels.count(self._table, field)
        if len(counts) < 2 or (is_number and len(counts) > len(self._table) / 4):
            return
        if self._follows_the_clock(field, len(counts), most_tags):
            return
        repeated = [label for label, count in counts.most_common() if count > 1]
        labels = [one for one in repeated if len(str(one)) <= MAX_CATEGORY_LENGTH]
        if len(labels) > MAX_LEVELS or LONG_TEXT in counts:
            self.left_out.add(field)
        if labels:
            self.factors.append(Levels(field, labels[:MAX_LEVELS], most_tags))
        if most_tags > 1 and len(labels) > 4 * FEW_LEVELS:  # Rare tags would drown a common one.
            self.factors.append(Levels(field, labels[:FEW_LEVELS], most_tags))

    def _follows_the_clock(self, field: str, distinct: int, most_tags: int) -> bool:
        """Whether its values come in runs and never return, as dates do. Recency says as much."""
        if most_tags > 1 or not _FEW_RUNS < distinct < len(self._table) / 4:
            return False
        column = self._table.column(field)
        return sum(map(ne, column, column[1:])) < 1.5 * distinct

    def _add_number(self, field: str, position: int | None) -> None:
        if rank := Rank.fit(self._table, field, position):
            if any(
                1e9 * unit < rank.knots[0] < rank.knots[-1] < 4e9 * unit for unit in _TIME_UNITS
            ):
                self.timestamps.add(field)
            else:
                self.ranks.append(rank)
            most = min(len(rank.knots) - 1, len(self._table) // _ROWS_PER_STEP)
            self.factors += [rank, *(Steps(rank, count) for count in _STEPS if count <= most)]
            self.factors += [Parabola(rank)] * (len(rank.knots) > 2)

    def _add_vector(self, field: str, length: int) -> None:
        for position in range(length if length <= self._longest_spread else 0):
            self._add_number(field, position)
        if length > 1 and (vector := Vector.fit(self._table, field, length)):
            self.vectors.append(vector)
            self._add_components(vector)

    def _add_components(self, source: Factor) -> None:
        table, random = self._table, self._random
        if components := Components.fit(table, source, COMPONENTS, random):
            counts = [count for count in _CLUSTERS if 4 * count <= len(table)]
            self.factors += [
                components,
                *(Clusters.fit(table, components, n, random) for n in counts),
            ]

    @property
    def levels(self) -> list[Levels]:
        return [factor for factor in self.factors if isinstance(factor, Levels)]

    @cached_property
    def texts(self) -> list[tuple[AnyWords, set[str], bool]]:
        """For some fields of text or tags: a factor, their words, and whether they are phrases."""
        table = self._table
        fields = [one for one in self.fields[:64] if not table.types(one).isdisjoint({str, list})]
        phrases = {field: has_phrases(table, field) for field in fields}
        fields = sorted(fields, key=phrases.__getitem__, reverse=True)[:_MOST_TEXTS]
        return [(*AnyWords.fit(table, field), phrases[field]) for field in fields]

    @property
    def coarse(self) -> list[Factor]:
        """For each field that has one, a factor that puts each row in one of a few columns."""
        found: dict[object, Factor] = {}
        for factor in self.factors:
            if isinstance(factor, Steps) and factor.count == 2:
                found[factor.source.field, factor.source.position] = factor
            elif (
                isinstance(factor, Levels)
                and factor.entries == 1
                and factor.width <= _PAIRED_LEVELS
            ):
                found[factor.field, None] = factor
        return list(found.values())


def _are_whole(lists: Sequence[Any]) -> bool:
    return all(set(map(type, one)) == {int} for one in lists if is_vector(one))
