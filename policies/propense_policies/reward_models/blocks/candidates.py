"""The blocks that might matter, given the fields that the examples have."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations, product

import numpy as np

from propense_policies.arrays import pick
from propense_policies.features.factors import (
    MAX_LEVELS,
    Constant,
    Factor,
    Lately,
    Levels,
    Pair,
    Parabola,
    Rank,
    Recency,
    Steps,
    ages_of,
)
from propense_policies.features.rows import ARM_ID, Rows
from propense_policies.features.words import WordWeights
from propense_policies.reward_models.blocks.sides import COMPONENTS, FEW_LEVELS, Side
from propense_policies.reward_models.blocks.specs import BlockSpec
from propense_policies.reward_models.data import FittingData

_MAX_WIDTH = 65_536  # of one block
_SHORT_VECTOR, _SHORT_VECTOR_OF_ARM = 32, 4
_SPANS = (6_400, 1_600, 400, 100)
_LATELY = 200 * 2 ** np.arange(8)
_MAX_PAIRS = 200
_FEW_NUMBERS = 8
_MAX_PARTNERS = 32
_MAX_MATCHED = 32  # fields on each side
_MAX_WITH_FEATURES = 3_000  # blocks in one list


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
        self._lately = _LATELY[count >= 1.3 * _LATELY].tolist()
        # Among many arms, a feature that no two share, such as a title, says only what the id does.
        as_id = max(self.arm_id.width, FEW_LEVELS + 1)
        self._features = [
            factor
            for factor in self.arm.factors
            if not (
                isinstance(factor, Levels) and factor.entries == 1 and factor.width >= 0.9 * as_id
            )
        ]
        self._coarse = self.context.coarse

    @classmethod
    def of(cls, data: FittingData) -> "Candidates":
        """The candidates for these examples, which all the models that are fitted to them share."""
        if cls not in data.shared:
            data.shared[cls] = cls(data.contexts, data.arms, np.random.default_rng([data.seed, 1]))
        found: Candidates = data.shared[cls]
        return found

    def reads_timestamp(self, spec: BlockSpec) -> bool:
        return not self.context.timestamps.isdisjoint(spec.context.fields)

    def of_arms(self) -> list[BlockSpec]:
        """The blocks for what an arm's features add, whatever the context."""
        return [BlockSpec(Constant(), factor) for factor in self._features]

    def of_time(self) -> list[BlockSpec]:
        """The blocks for how rewards have moved, over runs of several lengths, longest first."""
        crossed = [BlockSpec(one, arm) for one in self._runs for arm in (Constant(), self.arm_id)]
        return [spec for spec in crossed if spec.width <= _MAX_WIDTH]

    def of_changes(self, specs: Sequence[BlockSpec]) -> list[BlockSpec]:
        """The blocks for how these ones have changed lately, as when tastes change."""
        factors = (spec for spec in specs if not isinstance(spec.context, Lately))
        return [
            BlockSpec(Lately(spec.context, span), spec.arm)
            for spec in factors
            if spec.context.fields and spec.affects_choice and not spec.match
            for span in self._lately
        ]

    def of_every_field(self) -> list[BlockSpec]:
        """The plainest blocks of each field: alone, and with the arm's id."""
        plain: list[Factor] = [
            one for one in self.context.factors if isinstance(one, Levels | Rank | WordWeights)
        ]
        numbers = {one.field for one in plain if isinstance(one, Rank)}
        plain = [one for one in plain if isinstance(one, Rank) or one.fields[0] not in numbers]
        if len(numbers) <= _FEW_NUMBERS:
            plain += [one for one in self.context.factors if isinstance(one, Parabola)]
        crossed = [BlockSpec(one, arm) for one in plain for arm in (Constant(), self.arm_id)]
        fitting = [s for s in crossed if s.width <= _MAX_WIDTH and not self.reads_timestamp(s)]
        return [*self.matches, *fitting]

    def of_fields(self, favoured: Sequence[BlockSpec]) -> list[BlockSpec]:
        """The blocks of each context factor: alone, with the arm's id, and with each feature."""
        return [*self.matches, *self._crossed(self.context.factors, favoured)]

    def of_vectors(self) -> list[BlockSpec]:
        """The blocks with a weight for each number of a vector, for what its components miss."""
        crossed = self._crossed([one for one in self.context.vectors if one.length > COMPONENTS])
        plain = [spec for spec in crossed if spec.by_arm_id or not spec.affects_choice]
        return plain + [BlockSpec(Constant(), v) for v in self.arm.vectors if v.length > COMPONENTS]

    def of_pairs(self, favoured: Sequence[BlockSpec]) -> list[BlockSpec]:
        """The blocks of pairs of fields. Of many pairs, it takes the `favoured` and a sample."""
        coarse, count = self._coarse, len(self._coarse)
        if count * (count - 1) <= 2 * _MAX_PAIRS:
            pairs = [*combinations(coarse, 2), *self._in_bands(combinations(coarse, 2))]
            return self._crossed([Pair(*two) for two in pairs], favoured)
        drawn = np.sort(self._random.integers(count, size=(_MAX_PAIRS, 2))).tolist()
        place_of = {factor.fields[0]: place for place, factor in enumerate(coarse)}
        for fields in (spec.context.fields for spec in favoured):
            if len(fields) > 1 and all(field in place_of for field in fields[:2]):
                drawn.append(sorted(place_of[field] for field in fields[:2]))
        places = {(first, second) for first, second in drawn if first != second}
        pairs = [(coarse[first], coarse[second]) for first, second in sorted(places)]
        return self._crossed([Pair(*two) for two in (*pairs, *self._in_bands(pairs))], favoured)

    def _in_bands(self, pairs: Iterable[tuple[Factor, Factor]]) -> list[tuple[Factor, Factor]]:
        """The pairs of numbers in quarters, since their halves say nothing of a middle band."""
        return [
            (Steps(first.source, 4), Steps(second.source, 4))
            for first, second in pairs
            if isinstance(first, Steps) and isinstance(second, Steps)
        ]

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

    def _crossed(
        self, factors: Sequence[Factor], favoured: Sequence[BlockSpec] = ()
    ) -> list[BlockSpec]:
        """Each factor alone, with the arm's id, and with the features or, of many, a sample."""
        specs, count = [], len(self._features)
        share = _MAX_WITH_FEATURES / max(len(factors) * count, 1)
        found = {(spec.context.fields, spec.arm.fields) for spec in favoured}
        again = {fields for fields, _ in found}
        for factor in factors:
            features = pick(self._features, np.flatnonzero(self._random.random(count) < share))
            if share < 1 and factor.fields in again:
                kept = (one for one in self._features if (factor.fields, one.fields) in found)
                features = list(dict.fromkeys([*features, *kept]))
            crossed = [BlockSpec(factor, arm) for arm in (Constant(), *features, self.arm_id)]
            specs += [spec for spec in crossed if spec.width <= _MAX_WIDTH]
            if crossed[-1].width > _MAX_WIDTH and isinstance(factor, Levels):
                self.context.left_out.add(factor.field)
        return specs

    @cached_property
    def matches(self) -> list[BlockSpec]:
        """The blocks for what a context and an arm have in common."""
        return [*self._like_values(), *self._like_words()]

    def _like_words(self) -> Iterator[BlockSpec]:
        texts = product(self.context.texts, self.arm.texts) if self.arm.texts else ()
        for (ours, our_words, is_phrase), (theirs, their_words, is_title) in texts:
            if (is_phrase or is_title) and len(our_words & their_words) > 1:
                yield BlockSpec(ours, theirs, match=True)

    def _like_values(self) -> Iterator[BlockSpec]:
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
