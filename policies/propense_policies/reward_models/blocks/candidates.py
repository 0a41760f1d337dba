"""The blocks that might matter, given the fields that the examples have."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from operator import ne
from typing import Any

import numpy as np

from propense_policies.arrays import pick
from propense_policies.features.factors import (
    MAX_LEVELS,
    Constant,
    Factor,
    Levels,
    Pair,
    Parabola,
    Rank,
    Recency,
    Steps,
    ages_of,
)
from propense_policies.features.fields import LONG_TEXT, MAX_CATEGORY_LENGTH
from propense_policies.features.rows import ARM_ID, LISTS, NUMBERS, Rows, is_vector
from propense_policies.features.vectors import Clusters, Components, Ranks, Vector
from propense_policies.features.words import WordWeights, is_prose
from propense_policies.reward_models.blocks.specs import BlockSpec
from propense_policies.reward_models.data import FittingData

MAX_FIELDS = 1024
_MAX_WIDTH = 65_536  # of one block
_STEPS = (2, 8, 32)
_ROWS_PER_STEP = 20
_SHORT_VECTOR, _SHORT_VECTOR_OF_ARM = 32, 4
_TIME_UNITS = (1, 1e3, 1e6, 1e9)  # to a second, in times since 1970
_COMPONENTS = 16
_CLUSTERS = (16, 64)
_FEW_LEVELS, _PAIRED_LEVELS = 16, 32
_FEW_RUNS = 4
_SPANS = (100, 400, 1_600, 6_400)
_SAMPLED_LISTS = 100
_MAX_PAIRS = 200
_MAX_PARTNERS = 32
_MAX_MATCHED = 32  # fields on each side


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
        self._ranks: list[Rank] = []
        for field, count in counts[:MAX_FIELDS]:
            if count > 1:
                self._add_field(field, count)
        if len(self._ranks) > 3:
            self._add_components(Ranks(self._ranks))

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
        if not types <= {float, type(None)} or len(np.unique(table.numbers(field))) <= _FEW_LEVELS:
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
        if most_tags > 1 and len(labels) > 4 * _FEW_LEVELS:  # Rare tags would drown a common one.
            self.factors.append(Levels(field, labels[:_FEW_LEVELS], most_tags))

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
                self._ranks.append(rank)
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
        if components := Components.fit(table, source, _COMPONENTS, random):
            counts = [count for count in _CLUSTERS if 4 * count <= len(table)]
            self.factors += [
                components,
                *(Clusters.fit(table, components, n, random) for n in counts),
            ]

    @property
    def levels(self) -> list[Levels]:
        return [factor for factor in self.factors if isinstance(factor, Levels)]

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


class Candidates:
    """Lists blocks for a search. Those that are too large to hold are left out."""

    def __init__(self, contexts: Rows, arms: Rows, random: np.random.Generator) -> None:
        self._random = random
        # The latest arms come first, as those are the ones still on offer.
        self.arm_id = Levels(ARM_ID, list(dict.fromkeys(reversed(arms.ids)))[:MAX_LEVELS])
        most_words = min(MAX_LEVELS, _MAX_WIDTH // self.arm_id.width)
        self.context = Side(contexts, _SHORT_VECTOR, most_words, random)
        self.arm = Side(arms, _SHORT_VECTOR_OF_ARM, MAX_LEVELS, random)
        count = int(ages_of(contexts)[0]) + 1
        self._runs = [Recency(span, count // span + 1) for span in _SPANS if 2 * span <= count]
        # Among many arms, a feature that no two share, such as a title, says only what the id does.
        as_id = max(self.arm_id.width, _FEW_LEVELS + 1)
        self._features = [
            factor
            for factor in self.arm.factors
            if not (
                isinstance(factor, Levels) and factor.entries == 1 and factor.width >= 0.9 * as_id
            )
        ]
        self._coarse = self.context.coarse

    @classmethod
    def of(cls, data: FittingData, random: np.random.Generator) -> "Candidates":
        """The candidates for these examples, which all the models that are fitted to them share."""
        found: Candidates = data.shared.get(cls) or cls(data.contexts, data.arms, random)
        data.shared[cls] = found
        return found

    def reads_timestamp(self, spec: BlockSpec) -> bool:
        return not self.context.timestamps.isdisjoint(spec.context.fields)

    def of_arms(self) -> list[BlockSpec]:
        """The blocks for what an arm's features add, whatever the context."""
        return [BlockSpec(Constant(), factor) for factor in self._features]

    def of_time(self) -> list[BlockSpec]:
        """The blocks for how rewards have moved, over runs of several lengths."""
        crossed = [BlockSpec(one, arm) for one in self._runs for arm in (Constant(), self.arm_id)]
        return [spec for spec in crossed if spec.width <= _MAX_WIDTH]

    def of_every_field(self) -> list[BlockSpec]:
        """The plainest blocks of each field: alone, and with the arm's id."""
        plain = [
            one for one in self.context.factors if isinstance(one, Levels | Rank | WordWeights)
        ]
        numbers = {one.field for one in plain if isinstance(one, Rank)}
        plain = [one for one in plain if isinstance(one, Rank) or one.field not in numbers]
        crossed = [BlockSpec(one, arm) for one in plain for arm in (Constant(), self.arm_id)]
        return [s for s in crossed if s.width <= _MAX_WIDTH and not self.reads_timestamp(s)]

    def of_fields(self) -> list[BlockSpec]:
        """The blocks of each context factor: alone, with the arm's id, and with each feature."""
        return [*self._matches(), *self._crossed(self.context.factors)]

    def of_vectors(self) -> list[BlockSpec]:
        """The blocks with a weight for each number of a vector, for what its components miss."""
        crossed = self._crossed([one for one in self.context.vectors if one.length > _COMPONENTS])
        plain = [spec for spec in crossed if spec.by_arm_id or not spec.affects_choice]
        return plain + [
            BlockSpec(Constant(), v) for v in self.arm.vectors if v.length > _COMPONENTS
        ]

    def of_pairs(self, favoured: Sequence[tuple[str, ...]]) -> list[BlockSpec]:
        """The blocks of pairs of fields. Of many pairs, it takes the `favoured` and a sample."""
        coarse, count = self._coarse, len(self._coarse)
        if count * (count - 1) <= 2 * _MAX_PAIRS:
            return self._crossed([Pair(*two) for two in combinations(coarse, 2)])
        drawn = np.sort(self._random.integers(count, size=(_MAX_PAIRS, 2))).tolist()
        place_of = {factor.fields[0]: place for place, factor in enumerate(coarse)}
        for fields in favoured:
            if len(fields) > 1 and all(field in place_of for field in fields[:2]):
                drawn.append(sorted(place_of[field] for field in fields[:2]))
        places = {(first, second) for first, second in drawn if first != second}
        return self._crossed(
            [Pair(coarse[first], coarse[second]) for first, second in sorted(places)]
        )

    def refining(self, specs: Sequence[BlockSpec]) -> list[BlockSpec]:
        """These blocks, each split by one more field: coarsely, or as another of them reads it."""
        specs = [s for s in specs if s.context.fields and s.context.entries == 1 and not s.match]
        refined = []
        for at, spec in enumerate(specs):
            places = self._random.permutation(len(self._coarse))[:_MAX_PARTNERS]
            for partner in (*pick(self._coarse, places), *(one.context for one in specs[:at])):
                if partner.fields[0] not in spec.context.fields:
                    refined.append(BlockSpec(Pair(spec.context, partner), spec.arm))
        return [spec for spec in refined if spec.width <= _MAX_WIDTH]

    def _crossed(self, factors: Sequence[Factor]) -> list[BlockSpec]:
        specs = []
        for factor in factors:
            crossed = [BlockSpec(factor, arm) for arm in (Constant(), *self._features, self.arm_id)]
            specs += [spec for spec in crossed if spec.width <= _MAX_WIDTH]
            if crossed[-1].width > _MAX_WIDTH and isinstance(factor, Levels):
                self.context.left_out.add(factor.field)
        return specs

    def _matches(self) -> Iterator[BlockSpec]:
        for ours in self.context.vectors:
            yield from (
                BlockSpec(ours, v, True) for v in self.arm.vectors if v.length == ours.length
            )
        for levels in self.context.levels[:_MAX_MATCHED]:
            known = {label for label in levels.labels if type(label) is str}
            for theirs in (*self.arm.levels[:_MAX_MATCHED], self.arm_id):
                if len(shared := [label for label in theirs.labels if label in known]) > 1:
                    both = (Levels(one.field, shared, one.most_tags) for one in (levels, theirs))
                    yield BlockSpec(next(both), next(both), match=True)
