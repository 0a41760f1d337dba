"""Objects from arm id to features, split into entries so that each different one is parsed once.

Rows that each offer their own part of a catalogue have different objects, but share the entries.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json

from propense.log.values.distinct import distinct_entries, is_text, plain
from propense.log.values.json_cells import make_lists
from propense.log.values.refusals import Column
from propense_policies.arrays import NO_ARM, Ints, in_use, pick
from propense_policies.features.rows import Rows, with_empty_rows
from propense_policies.visits import Features, Item, Items, ids_of

_BYTES_COMPARED = 256
_PLAIN_ID = r'^ ?"[^"\\\x00-\x1f]*$'


class SplitObjects(NamedTuple):
    """Objects as lists of entries, and the different entries with their features still as JSON."""

    entries_of: Column  # list<int32>
    arms: Column
    features: Column


class ArmEntries(Rows):
    """The `arm_features` of many rows. Of two entries for one arm, an object's last counts."""

    def __init__(
        self,
        split: SplitObjects,
        features: Sequence[Features],
        make: Callable[[], Sequence[dict[str, Any]]],
    ) -> None:
        super().__init__(len(split.entries_of), make)
        self.split, self.features = split, features

    def take(self, places: Ints) -> "ArmEntries":
        split = self.split._replace(entries_of=self.split.entries_of.take(places))
        return ArmEntries(split, self.features, lambda: pick(self.objects, places))

    def offered(self, arms: Ints, plain_items: Sequence[Item]) -> tuple[Items, Ints]:
        """The items that each row's arms were, which are given as places among `plain_items`.

        There is one for each different entry, and one without features for each arm that lacks one.
        """
        used, arms = in_use(arms, len(plain_items))
        ids = np.array(ids_of(pick(plain_items, used)), object)
        found: Any = pc.index_in(self.split.arms, pa.array(ids, pa.string()))
        arm_of = np.asarray(found.fill_null(NO_ARM), np.int64)
        arms = np.broadcast_to(arms, (len(self), arms.shape[1]))
        is_arm, candidates = arms != NO_ARM, np.full(arms.shape, NO_ARM)
        wanted = arms[is_arm]
        entries = self._entries_for(wanted, is_arm.sum(axis=1), arm_of)
        features = self.features
        if (lacks := entries == NO_ARM).any():
            bare, places = in_use(wanted[lacks], len(ids))
            entries[lacks] = len(arm_of) + places
            arm_of, features = np.append(arm_of, bare), with_empty_rows(features, len(bare))
        candidates[is_arm] = entries
        # An entry of none of these arms gets some other's id, but is nobody's candidate.
        return Items(ids[arm_of].tolist(), features), candidates

    def _entries_for(self, arms: Ints, arm_counts: Ints, arm_of: Ints) -> Ints:
        """The entry of each arm of each row, or NO_ARM. `arm_of` has each entry's arm."""
        entries = np.array(self.split.entries_of.flatten(), np.int64)
        counts = np.asarray(self.split.entries_of.value_lengths())
        if np.array_equal(counts, arm_counts) and np.array_equal(arm_of[entries], arms):
            return entries  # as in our own logs, if every arm has features
        if not len(entries):
            return np.full(len(arms), NO_ARM)
        starts = (arms.max() + 2) * np.arange(len(self))
        keys, wanted = starts.repeat(counts) + arm_of[entries], starts.repeat(arm_counts) + arms
        order = np.argsort(keys, kind="stable")
        last = order[keys[order].searchsorted(wanted, "right") - 1]
        return np.where(keys[last] == wanted, entries[last], NO_ARM)


def distinct_objects(texts: Column) -> tuple[Column, Ints]:
    """A column's values and each row's position among them, as `distinct_entries` gives.

    If most texts begin differently, they are all kept, which saves comparing long ones in full.
    """
    if is_text(texts):
        beginnings = pc.binary_slice(texts.view(pa.binary()), 0, _BYTES_COMPARED)
        if 2 * len(beginnings.unique()) > len(texts):
            return plain(texts), np.arange(len(texts))
    return distinct_entries(texts)


def split_objects(texts: Column) -> SplitObjects:
    """Splits JSON objects into their entries, by cutting the texts at each `},`.

    Raises ValueError if they do not look like objects of objects. If every entry's features then
    turn out to be a JSON object, each cut was between two entries.
    """
    is_filled = np.asarray(pc.not_equal(texts, pa.scalar("{}")))
    filled = texts if is_filled.all() else texts.filter(is_filled)
    if not pc.all(pc.and_(pc.starts_with(filled, "{"), pc.ends_with(filled, "}}"))).as_py():
        raise ValueError("expected objects of objects")
    pieces = pc.split_pattern(pc.binary_slice(filled.view(pa.binary()), 1, -2), "},")
    entries: Any = pieces.flatten().dictionary_encode()
    lengths = np.zeros(len(texts) + 1, np.int32)
    lengths[1:][is_filled] = pieces.value_lengths()

    halves: Any = pc.split_pattern(
        entries.dictionary.view(pa.string()), '":', max_splits=1
    ).flatten()
    if len(halves) < 2 * len(entries.dictionary):
        raise ValueError("expected an id and features")
    join: Any = pc.binary_join_element_wise
    ids, features = halves[::2], join(pc.ascii_ltrim(halves[1::2], " "), "}", "")
    if pc.all(pc.match_substring_regex(ids, _PLAIN_ID)).as_py():
        arms = pc.utf8_slice_codeunits(pc.ascii_ltrim(ids, " "), 1)
    else:  # Nothing but text is valid JSON and ends in a quote.
        arms = pa.array([from_json(f'{text}"') for text in ids.to_pylist()], pa.string())
    return SplitObjects(make_lists(lengths.cumsum(dtype=np.int32), entries.indices), arms, features)
