"""A vocabulary of bounded size that is kept up as rows stream past, for the ridge's sums."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from propense_policies.arrays import Floats, sums_by
from propense_policies.features.fields import MAX_CATEGORY_LENGTH
from propense_policies.features.scale import Scale
from propense_policies.features.terms import INTERCEPT, SQUARED, Key, RowTerms
from propense_policies.features.vocabulary import Vocabulary, square
from propense_policies.visits import Features

SAMPLED = 128  # values of each number
_MAX_WAITING = 4096
_MAX_LEFT_OUT = 1024
_ROWS_PER_HALVING = 20_000
_SLOTS_PER_SIGHTING = 8
_GROWTH_PER_SCALE = 1.25
_LEAST_SHIFT = 0.25  # in standard deviations, for a new scale to be worth adopting


@dataclass
class GrowingVocabulary:
    """Gives each number, and each common value or tag of another field, a slot of the vector.

    Slot 0 is the constant 1. Numbers are standardised by a sample of their values, so a missing
    one counts as the mean. The more slots a field holds, the more often a new value of it must be
    seen to get one, which keeps user ids out. When all slots are taken, a value that has become
    common takes over from the rarest. Spare slots go to the squares of numbers, which are never
    sighted and so are the first to be taken back.
    """

    capacity: int
    keys: list[Key] = field(default_factory=lambda: [INTERCEPT])
    # For each slot: its recent sightings, all of them, and how many there were when last scaled.
    sightings: Floats = field(default_factory=lambda: np.zeros((3, 1)))
    scales: Floats = field(default_factory=lambda: np.array(Scale())[:, None])
    samples: Floats = field(default_factory=lambda: np.full((1, SAMPLED), np.nan))
    rows_since_halving: float = 0.0
    left_out: set[str] = field(default_factory=set)  # fields with values that cannot have a slot
    waiting: dict[Key, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._slots = {key: slot for slot, key in enumerate(self.keys) if slot}

    @property
    def recent(self) -> Floats:
        return np.asarray(self.sightings[0])

    @property
    def is_number(self) -> np.ndarray:
        return np.array([False, *(value is None for _, value in self.keys[1:])])

    def fields_left_out(self) -> list[str]:
        """The fields of which some values, or all, have been seen and do not count."""
        return sorted(self.left_out.union(name for name, _ in self.waiting))[:_MAX_LEFT_OUT]

    def terms(self, rows: Sequence[Features]) -> RowTerms:
        """The rows' terms. One long vector takes half the slots, and leaves the rest to others."""
        return RowTerms.of(rows, self.capacity // 2)

    def frozen(self) -> Vocabulary:
        """The vocabulary as it stands, which later rows do not change."""
        return Vocabulary(self.keys.copy(), self.scales.copy(), longest_vector=self.capacity // 2)

    def fade(self, factor: float) -> None:
        self.sightings[1:] *= factor

    def rename(self, key: Key, value: str) -> None:
        """Gives a slot another value of its field, and makes it the first to be taken over."""
        slot = self._slots[key[0], value] = self._slots.pop(key)
        self.keys[slot], self.sightings[0, slot] = (key[0], value), 0.0

    def observe(self, terms: RowTerms, counts: Floats) -> list[int]:
        """Takes in rows, each seen `counts` times, and returns the slots with a new meaning."""
        if not terms.keys:
            return []
        weights = counts[terms.rows]
        reassigned = self._admit(terms.keys, sums_by(terms.key_of, weights))
        self.sightings[0] += sums_by(terms.slots(self._slots), weights, len(self.keys))
        self.rows_since_halving += float(counts.sum())
        crowded = len(self.waiting) > _MAX_WAITING or len(self.left_out) > _MAX_LEFT_OUT
        if self.rows_since_halving >= _ROWS_PER_HALVING or crowded:
            self.rows_since_halving = 0.0
            self.sightings[0] /= 2
            commonest = sorted(self.waiting.items(), key=lambda entry: -entry[1])
            self.waiting = {key: seen / 2 for key, seen in commonest[: _MAX_WAITING // 2]}
            self.left_out = set()
        return reassigned

    def rescale(self, terms: RowTerms, counts: Floats) -> Floats | None:
        """Samples the numbers of rows that were just observed, and renews the scales that are due.

        If any changed, returns the matrix that turns earlier vectors into what they would be now.
        Sums of them must be multiplied by it, or they would mix with sums under the new scales.
        """
        _, seen, scaled_at = self.sightings
        seen_before = seen.copy()
        seen[0] += counts.sum()
        slots, weights = terms.slots(self._slots), counts[terms.rows]
        if not (used := self.is_number[slots] & (weights > 1e-12)).any():
            return None
        slots, weights, values = slots[used], weights[used], terms.values[used]
        seen += sums_by(slots, weights, len(seen))
        is_due = np.zeros(len(seen), bool)
        is_due[slots] = seen[slots] > _GROWTH_PER_SCALE * scaled_at[slots]
        scales = Scale(*self.scales)
        is_due[slots[(scales.factor[slots] == 0) & (values != scales.origin[slots])]] = True
        earlier = self.samples[is_due]

        # Reservoir sampling, seeded so that a stored encoder goes on as the original would.
        points = np.random.default_rng(int(seen.sum())).random(len(slots))
        places = points * np.maximum(seen[slots] / weights, SAMPLED)
        kept = places < SAMPLED
        self.samples[slots[kept], places[kept].astype(int)] = values[kept]

        change, has_changed = np.eye(len(seen)), False
        for slot, sample in zip(np.flatnonzero(is_due).tolist(), earlier, strict=True):
            scaled_at[slot], old = seen[slot], Scale(*self.scales[:, slot])
            sample = sample[~np.isnan(sample)]
            if self._renew_scale(slot, values[slots == slot], len(sample) > 0) and len(sample):
                missing = max(seen_before[0] / max(seen_before[slot], 1e-12) - 1, 0)
                self._fit_change(change, slot, old, sample, missing)
                has_changed = True
        return change if has_changed else None

    def _renew_scale(self, slot: int, latest: Floats, has_earlier: bool) -> bool:
        """Adopts the scale of a slot's sample, unless the present one is about as good."""
        values = self.samples[slot][~np.isnan(self.samples[slot])] if has_earlier else latest
        old, new = Scale(*self.scales[:, slot]), Scale.of(values)
        if not new.factor:
            new = Scale.of(values := np.concatenate([values, latest]))
        shift = np.sqrt(np.mean((new.apply(values) - old.apply(values)) ** 2))
        if old.factor and (not new.factor or shift < _LEAST_SHIFT):
            return False
        self.scales[:, slot] = new
        return bool(new.factor)

    def _fit_change(
        self, change: Floats, slot: int, old: Scale, sample: Floats, missing: float
    ) -> None:
        """Fills in a slot's new terms as a least-squares function of its old ones.

        That is exact if only the mean and the deviation have changed, and the number was never
        `missing`, which is the ratio of rows without it to rows with it.
        """
        of_square = self._slots.get((self.keys[slot][0], SQUARED))
        slots = [0, slot, of_square] if of_square else [0, slot]

        def under(scale: Scale) -> Floats:
            scaled = scale.apply(sample)
            present = np.c_[np.ones(len(sample)), scaled, square(scaled) * bool(scale.factor)]
            return np.vstack([present, [np.sqrt(missing * len(sample)), 0, 0]])[:, : len(slots)]

        before, after = under(old), under(Scale(*self.scales[:, slot]))
        change[np.ix_(slots, slots)] += np.linalg.lstsq(before, after - before, rcond=1e-6)[0].T

    def _admit(self, keys: list[Key], sightings: Floats) -> list[int]:
        absent = [place for place, key in enumerate(keys) if key not in self._slots]
        newcomers = [place for place in absent if len(str(keys[place][1])) <= MAX_CATEGORY_LENGTH]
        self.left_out.update(keys[place][0] for place in set(absent).difference(newcomers))
        if not newcomers:
            return []
        held = Counter(name for name, _ in self.keys)
        # These rows count too, or a slot that is busy in them could look rare.
        recent = self.recent.tolist()
        for key, seen in zip(keys, sightings.tolist(), strict=True):
            if key in self._slots:
                recent[self._slots[key]] += seen
        recent[0] = np.inf
        rarest = min(recent)

        reassigned = []
        for place in sorted(newcomers, key=lambda place: (-sightings[place], str(keys[place]))):
            key = keys[place]
            seen = self.waiting.pop(key, 0.0) + float(sightings[place])
            full = len(self.keys) == self.capacity
            if seen <= held[key[0]] // _SLOTS_PER_SIGHTING or (full and seen <= 4 * rarest + 4):
                self.waiting[key] = seen
                continue
            held[key[0]] += 1
            if full:
                slot = recent.index(rarest)
                self._assign(slot, key)
                recent[slot] = seen
                reassigned.append(slot)
            else:
                self._assign(len(self.keys), key)
                recent.append(seen)
            rarest = min(recent)
        for name, value in self.keys[1:]:
            if (
                value is None
                and (name, SQUARED) not in self._slots
                and len(self.keys) < self.capacity
            ):
                self._assign(len(self.keys), (name, SQUARED))
        return reassigned

    def _assign(self, slot: int, key: Key) -> None:
        if slot == len(self.keys):
            self.keys.append(key)
            self.sightings = np.pad(self.sightings, ((0, 0), (0, 1)))
            self.scales = np.pad(self.scales, ((0, 0), (0, 1)))
            self.samples = np.pad(self.samples, ((0, 1), (0, 0)))
        elif self._slots.pop(self.keys[slot]) and self.keys[slot][1] != SQUARED:
            self.waiting[self.keys[slot]] = 0.0
        self.keys[slot], self._slots[key] = key, slot
        self.sightings[:, slot], self.samples[slot] = 0.0, np.nan
        self.scales[:, slot] = Scale(factor=float(key[1] is not None))
