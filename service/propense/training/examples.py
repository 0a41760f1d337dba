"""A log as arrays to train on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from propense.evaluation.pipeline.block import Block
from propense_policies.arrays import NO_ARM, Floats, Ints, in_use
from propense_policies.catalogue.signals import has_signals
from propense_policies.features.vocabulary import Bags, Vocabulary
from propense_policies.trained.networks import EncodedItems, Sizes
from propense_policies.visits import Feedback, Item


@dataclass(frozen=True)
class Examples:
    """Logged decisions, with rewards in [0, 1] and items by their place in the catalogue."""

    catalogue: Sequence[Item]
    context_vocabulary: Vocabulary
    feature_vocabulary: Vocabulary
    items: EncodedItems
    contexts: Bags  # the distinct ones
    context_of: Ints
    item: Ints
    propensity: Floats
    reward: Floats
    # The distinct sets of eligible items, as places or as packed bits. None if all always were.
    arm_sets: Sequence[NDArray[Any]] | None = None
    arm_set_of: Ints | None = None
    known_logit: Floats | None = None  # what a catalogue's signals add to the reward's log odds

    @classmethod
    def of(cls, feedback: Feedback, propensity: Floats) -> Self:
        """Examples whose catalogue is `feedback.items`.

        A row of several pulls stands for as many.
        """
        contexts = Vocabulary.fit(feedback.contexts)
        described = [item.features for item in feedback.items]
        features = Vocabulary.fit(described)
        return cls(
            catalogue=feedback.items,
            context_vocabulary=contexts,
            feature_vocabulary=features,
            items=EncodedItems(np.arange(1, len(described) + 1), features.bags(described)),
            contexts=contexts.bags(feedback.contexts),
            context_of=feedback.context_of,
            item=feedback.item_of,
            propensity=propensity / feedback.pulls,
            reward=feedback.rewards / feedback.pulls,
        )

    def __len__(self) -> int:
        return len(self.item)

    def take(self, rows: slice | Ints) -> Self:
        return replace(
            self,
            context_of=self.context_of[rows],
            item=self.item[rows],
            propensity=self.propensity[rows],
            reward=self.reward[rows],
            arm_set_of=None if self.arm_set_of is None else self.arm_set_of[rows],
            known_logit=None if self.known_logit is None else self.known_logit[rows],
        )

    def sizes(self, width: int, hidden: int) -> Sizes:
        slots = len(self.context_vocabulary.keys), len(self.feature_vocabulary.keys)
        return Sizes(*slots, len(self.catalogue), width, hidden)

    def eligible(self) -> NDArray[np.bool_] | None:
        """Which items were eligible, as (rows, catalogue). Take a batch first."""
        if self.arm_sets is None or self.arm_set_of is None:
            return None
        mask = np.zeros((len(self), len(self.catalogue)), dtype=bool)
        for row, place in zip(mask, self.arm_set_of.tolist(), strict=True):
            arm_set = self.arm_sets[place]
            is_bits = arm_set.dtype == np.uint8
            row[np.flatnonzero(np.unpackbits(arm_set)) if is_bits else arm_set] = True
        return mask


def read_examples(blocks: Iterable[Block], row_count: int) -> Examples | None:
    """Reads the first `row_count` rows of a log, unless it meets a live catalogue's candidates.

    The catalogue is every item that those rows offer, with the last features that it had.
    """
    places: dict[str, int] = {}
    latest: dict[str, Item] = {}
    arm_sets: dict[tuple[bool, bytes], int] = {}
    parts, played, arm_set_of, propensities = [], [], [], []
    for whole in blocks:
        if has_signals(whole.visits.items):
            return None
        block = whole.take(slice(0, row_count))
        used, candidates = in_use(block.visits.candidates, len(block.visits.items))
        offered = [block.visits.items[place] for place in used.tolist()]
        latest |= {item.id: item for item in offered if item.features or item.id not in latest}
        codes = [places.setdefault(item.id, len(places)) for item in offered]
        candidates = np.array([*codes, NO_ARM])[candidates]
        distinct, row_set = np.unique(candidates, axis=0, return_inverse=True)
        numbers = np.array([arm_sets.setdefault(_packed(row), len(arm_sets)) for row in distinct])
        arm_set_of.append(np.broadcast_to(numbers[row_set], len(block)))
        played.append(block.at_logged_arm(candidates))
        parts.append(replace(block.feedback, items=offered[:1], item_of=np.zeros(len(block), int)))
        propensities.append(block.propensity)
        if not (row_count := row_count - len(block)):
            break

    catalogue = [latest[arm] for arm in places]
    feedback = replace(Feedback.join(parts), items=catalogue, item_of=np.concatenate(played))
    examples = Examples.of(feedback, np.concatenate(propensities))
    if len(arm_sets) == 1:
        return examples
    unpacked = [
        np.frombuffer(arm_set, np.uint8 if bits else np.int32) for bits, arm_set in arm_sets
    ]
    return replace(examples, arm_sets=unpacked, arm_set_of=np.concatenate(arm_set_of))


def _packed(row: Ints) -> tuple[bool, bytes]:
    """A set of items as a bit for each up to the last, or as places if that is shorter."""
    members = np.sort(row[row != NO_ARM])
    if 32 * len(members) < members[-1]:
        return False, members.astype(np.int32).tobytes()
    return True, np.packbits(np.bincount(members)).tobytes()
