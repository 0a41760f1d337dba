"""A bounded sample of decisions, each with its reward once that has come.

While they fit, all are kept. After that, a decision is kept with a probability in inverse
proportion to the number that have followed it, so the latest are all there and the oldest are
few. Where rewards are rare, a rewarded one is several times as likely to be kept, and counts for
that much less. Whether one is kept goes by its id, so a late reward can bring it back.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from propense_policies.arrays import Floats, Ints, pick
from propense_policies.features.fields import LONG_TEXT, MAX_CATEGORY_LENGTH
from propense_policies.features.rows import MAX_IN_VECTOR
from propense_policies.features.words import MAX_CHARACTERS, abridged, words_of
from propense_policies.visits import Features, Feedback, Item, features_of

MAX_ROWS = 50_000
MAX_BYTES = 48_000_000

# A serial is a decision's place among all of them.
ROW = np.dtype([(name, "<f8") for name in ("serial", "time_s", "pulls", "rewards", "squares")])

_SLACK = 1.05
_LONGEST_LIST = 32
_MAX_BOOST = 16.0
_USUAL_BOOST = 4.0  # if too few rewards have come to tell their rate


@dataclass
class Thinning:
    """How the sample has been thinned, which gives each decision's chance of being in it."""

    seen: float = 0.0  # decisions in all
    at: float = 0.0  # of which this many by the last thinning, or 0 if there has been none
    all_kept: float = 0.0  # how many of the latest were then all kept
    boost: float = 1.0  # for rewarded decisions; it never changes once set

    def chances(self, serials: Floats, is_rewarded: np.ndarray | bool) -> Floats:
        reach = self.all_kept * np.where(is_rewarded, self.boost, 1.0)
        later = np.maximum(self.at - serials, 1e-9)
        return np.asarray(np.minimum(reach / later, 1.0) if self.at else np.ones(len(serials)))


@dataclass(eq=False)
class ExampleSample:
    """The decisions that `auto` is fitted to. Each list and array has an entry per example."""

    thinning: Thinning = field(default_factory=Thinning)
    contexts: list[Features] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)
    ids: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, ROW))
    units: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # as in Feedback
    # For a store: the ids of the examples added, rewarded or dropped since it last looked.
    changed: set[int] | None = None

    def __post_init__(self) -> None:
        self.place_of: dict[int, int] = {}
        self.words: dict[str, tuple[str, ...]] = {}  # of the texts, as fits have found them
        self._sizes = np.zeros(0)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def size(self) -> float:
        """About how many bytes the examples take when they are stored."""
        return float(self._sizes.sum())

    def is_rewarded(self, default: float) -> np.ndarray:
        return _is_rewarded(self.rows, default)

    @property
    def is_head_start(self) -> np.ndarray:
        """Which examples were not drawn at random. Their ids are stored negative."""
        return self.ids < 0

    def weights(self, default: float) -> Floats:
        """What each example counts for, so that favouring rewarded ones misleads no estimate."""
        serials, chances = self.rows["serial"], self.thinning.chances
        return chances(serials, False) / chances(serials, self.is_rewarded(default))

    def add(self, feedback: Feedback, default: float) -> None:
        """Adds the pulls, and joins each later reward to its pull, which counted as `default`."""
        rows = np.zeros(len(feedback.pulls), ROW)
        rows["pulls"], rows["rewards"] = feedback.pulls, feedback.rewards
        rows["squares"] = feedback.squares
        rows["time_s"] = 0.0 if feedback.decided_at_s is None else feedback.decided_at_s
        is_pull = feedback.pulls > 0
        rows["serial"] = self.thinning.seen + is_pull.cumsum()
        self.thinning.seen += int(is_pull.sum())
        ids = rows["serial"].astype(np.int64) if feedback.ids is None else feedback.ids
        if feedback.is_head_start is not None:
            is_held = [one in self.place_of for one in ids.tolist()]
            ids = np.where(feedback.is_head_start & ~np.array(is_held), ~ids, ids)
        self._append(feedback, np.flatnonzero(is_pull), ids, rows)
        late = np.flatnonzero(~is_pull & (feedback.rewards != 0))
        if feedback.ids is not None and len(late):
            self._add_rewards(feedback, late, ids, rows, default)
        if len(self) > _SLACK * MAX_ROWS or self._sizes.sum() > _SLACK * MAX_BYTES:
            self._thin(default)

    def _add_rewards(
        self, feedback: Feedback, late: Ints, ids: Ints, rows: np.ndarray, default: float
    ) -> None:
        places = np.array([self.place_of.get(one, -1) for one in ids[late].tolist()])
        held, dropped = late[places >= 0], late[places < 0]
        for name in ("rewards", "squares"):
            np.add.at(self.rows[name], places[places >= 0], rows[name][held])
        self._note(ids[held])
        if len(dropped) and self.thinning.at and len(self):
            # A reward may have been revised. Its last change, and that of its square, give its
            # value.
            dropped = dropped[::-1][np.unique(ids[dropped][::-1], return_index=True)[1]]
            changes, of_squares = rows["rewards"][dropped], rows["squares"][dropped]
            rows["rewards"][dropped] = rewards = (of_squares / changes + changes) / 2
            rows["pulls"][dropped], rows["squares"][dropped] = 1.0, rewards**2
            in_order = self.rows[np.argsort(self.rows["serial"], kind="stable")]
            times_s = np.maximum.accumulate(in_order["time_s"])
            rows["serial"] = np.interp(rows["time_s"], times_s, in_order["serial"])
            is_rewarded = _is_rewarded(rows[dropped], default)
            chances = self.thinning.chances(rows["serial"][dropped], is_rewarded)
            self._append(feedback, dropped[_uniform(ids[dropped]) < chances], ids, rows)

    def _append(self, feedback: Feedback, which: Ints, ids: Ints, rows: np.ndarray) -> None:
        contexts = [feedback.contexts[place] for place in feedback.context_of[which].tolist()]
        items = [feedback.items[place] for place in feedback.item_of[which].tolist()]
        units = np.zeros(len(which), np.int64) if feedback.units is None else feedback.units[which]
        self.extend(ids[which], rows[which], contexts, items, units)
        self._note(ids[which])

    def extend(
        self,
        ids: Ints,
        rows: np.ndarray,
        contexts: Iterable[Features],
        items: Iterable[Item],
        units: Ints,
    ) -> None:
        """Appends examples without counting them as new decisions, and without thinning."""
        compacted: dict[int, tuple[Features, int]] = {}  # Examples often share their objects.
        sizes = []
        for context, (arm, features) in zip(contexts, items, strict=True):
            for fields in (context, features):
                if id(fields) not in compacted:
                    compacted[id(fields)] = _compact(fields)
            (kept, size), (described, more) = compacted[id(context)], compacted[id(features)]
            self.contexts.append(kept)
            self.items.append(Item(arm, described))
            sizes.append(size + more + len(arm) + ROW.itemsize)
        self.place_of.update(zip(ids.tolist(), range(len(self), len(self.contexts)), strict=True))
        self.ids, self.rows = np.append(self.ids, ids), np.append(self.rows, rows)
        self.units, self._sizes = np.append(self.units, units), np.append(self._sizes, sizes)

    def drop(self, places: Ints) -> None:
        self._note(self.ids[places])
        kept = np.delete(np.arange(len(self)), places)
        self.contexts, self.items = list(pick(self.contexts, kept)), list(pick(self.items, kept))
        if self.words:
            fields = chain.from_iterable(
                one.values() for one in (*self.contexts, *features_of(self.items))
            )
            self.words = {
                one: self.words[one] for one in fields if type(one) is str and one in self.words
            }
        self.ids, self.rows = self.ids[kept], self.rows[kept]
        self.units, self._sizes = self.units[kept], self._sizes[kept]
        self.place_of = dict(zip(self.ids.tolist(), range(len(kept)), strict=True))

    def erase(self, units: Collection[int], before_s: float) -> set[Any]:
        """Drops these units' examples and those before `before_s`. Returns their values and ids."""
        places = np.flatnonzero(np.isin(self.units, list(units)) | (self.rows["time_s"] < before_s))
        theirs = {value for one in pick(self.contexts, places) for value in values_in(one)}
        if len(places):
            theirs.update(self.ids[places].tolist())
            self.drop(places)
        return theirs

    def _thin(self, default: float) -> None:
        thinning, is_rewarded = self.thinning, self.is_rewarded(default)
        if not thinning.at:
            rewarded = int(is_rewarded.sum())
            odds = (len(self) - rewarded) / rewarded if rewarded >= 100 else _USUAL_BOOST
            thinning.boost = min(max(odds, 1.0), _MAX_BOOST)
        thinning.at = thinning.seen
        # For each example, the least value of `all_kept` that would keep it in the sample.
        needs = _uniform(self.ids) * (thinning.at - self.rows["serial"])
        needs /= np.where(is_rewarded, thinning.boost, 1.0)
        order = np.argsort(needs)
        count = min(MAX_ROWS, int(self._sizes[order].cumsum().searchsorted(MAX_BYTES)))
        thinning.all_kept = float(needs[order[count]])
        self.drop(order[count:])

    def _note(self, ids: Ints) -> None:
        if self.changed is not None:
            self.changed.update(ids.tolist())


def values_in(fields: Features) -> Iterator[str | float]:
    """Each text, word, tag and number among some fields, apart from the numbers of long vectors."""
    for value in fields.values():
        if isinstance(value, list):
            yield from value
        elif not isinstance(value, np.ndarray):
            yield value
            yield from words_of(value) if isinstance(value, str) else ()


def _is_rewarded(rows: np.ndarray, default: float) -> np.ndarray:
    return np.asarray(np.abs(rows["rewards"] - default * rows["pulls"]) > 1e-12)


def _uniform(ids: Ints) -> Floats:
    """A number from 0 to 1 for each id, by the finaliser of SplitMix64."""
    bits = ids.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(multiplier)
    return np.asarray((bits ^ bits >> np.uint64(31)) / 2.0**64)


def _compact(fields: Features) -> tuple[Features, int]:
    """The fields with long text abridged and long vectors as float32, and about their bytes."""
    changes: dict[str, Any] = {}
    size = sum(map(len, fields)) + 12 * len(fields)
    for name, value in fields.items():
        if type(value) is str:
            if len(value) > MAX_CHARACTERS:
                value = changes[name] = abridged(value)
            size += len(value)
        elif isinstance(value, list | np.ndarray):
            if type(value[0]) is str:
                tags = [tag for tag in value if len(str(tag)) <= MAX_CATEGORY_LENGTH]
                changes[name] = tags or LONG_TEXT
                size += sum(len(tag) + 3 for tag in changes[name])
            elif len(value) > _LONGEST_LIST and set(map(type, value)) != {int}:
                vector = np.asarray(value, float).clip(-MAX_IN_VECTOR, MAX_IN_VECTOR)
                changes[name] = vector.astype(np.float32)
                size += 6 * len(value)
            else:
                size += 12 * len(value)
    return ({**fields, **changes} if changes else fields), size
