"""Signals: the features of a unit and an item together, which retrieval gives each candidate.

Each is rounded to a level on a logarithmic scale, and a level is one character. So all of a
shelf's signals are a short text, and evaluation sees exactly what the policy saw.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from propense_policies.arrays import Floats, Ints, pick
from propense_policies.catalogue.tokens import item_tokens
from propense_policies.features.rows import Rows
from propense_policies.visits import Features, Item, features_of, ids_of

Levels = NDArray[np.uint8]  # (signals, candidates)


class Signal(NamedTuple):
    """Its level is `steps` × log2(1 + value / `unit`)."""

    name: str
    unit: float
    steps: float


# The order and the scales are part of the log's format. A new signal comes last.
SIGNALS = (
    Signal("affinity", 0.002, 8),
    Signal("neighbours", 0.02, 6),
    Signal("lately", 0.01, 8),
    Signal("like", 0.01, 8),
    Signal("likeness", 0.05, 8),
    Signal("popularity", 1, 4),
    Signal("trend", 1, 4),
    Signal("newness", 0.1, 4),
    Signal("passed_over", 0.5, 8),
    Signal("own_events", 1, 4),
    Signal("unit_items", 1, 4),
    Signal("score", 100, 100),
)
NAMES = tuple(f"signal.{one.name}" for one in SIGNALS)
AFFINITY, NEIGHBOURS, LATELY, LIKE, LIKENESS, POPULARITY, TREND, NEWNESS = range(8)
PASSED_OVER, OWN_EVENTS, UNIT_ITEMS, SCORE = range(8, 12)

LEVELS, _FIRST_CHARACTER = 94, 33
_UNITS, STEPS = (np.array([[one[at]] for one in SIGNALS], np.float32) for at in (1, 2))
_VALUES = np.round(_UNITS * (2.0 ** (np.arange(LEVELS, dtype=float) / STEPS) - 1), 4)
_EACH, _LISTED_VALUES = np.arange(len(SIGNALS))[:, None], _VALUES.tolist()
# Candidates are listed by their exact popularity, which this keeps among those of one level.
_PER_PLACE, _PLACES = 1e-6, 5_000


def levels_of(values: NDArray[Any]) -> Levels:
    levels = np.log2(1 + values / _UNITS)
    levels *= STEPS
    return np.asarray(np.minimum(levels + 0.5, LEVELS - 1), np.uint8)


def as_text(levels: Levels) -> str:
    return (levels + np.uint8(_FIRST_CHARACTER)).tobytes().decode()


def as_json(levels: Levels, position: int) -> bytes:
    """One candidate's signals as fields."""
    values = [each[at] for each, at in zip(_LISTED_VALUES, levels.tolist(), strict=True)]
    values[POPULARITY] += _PER_PLACE * max(_PLACES - position, 0)
    return to_json(dict(zip(NAMES, values, strict=True)))


def ranks(scores: Floats) -> Levels:
    """The top level for the highest score, one less for the next, and so on down to 0."""
    levels = np.zeros(len(scores), np.uint8)
    best = scores.argsort()[-LEVELS:]
    levels[best] = np.arange(LEVELS - len(best), LEVELS)
    return levels


def signal_effects(curves: Floats, levels: Levels) -> Floats:
    """Each candidate's sum, given the effect of each level of the first so many signals."""
    return np.asarray(curves[_EACH[: len(curves)], levels[: len(curves)]].sum(axis=0))


def from_characters(characters: NDArray[np.uint8]) -> Levels:
    return np.asarray(np.minimum(characters - np.uint8(_FIRST_CHARACTER), LEVELS - 1))


class Described(ABC):
    """Some items' own features, which are worked out only for those that are asked about."""

    @abstractmethod
    def fields(self, places: Ints) -> Sequence[Features]: ...

    @abstractmethod
    def tokens(self, places: Ints) -> Ints: ...


@dataclass(frozen=True)
class _Given(Described):
    ids: Sequence[str]
    own: Sequence[Features]

    def fields(self, places: Ints) -> Sequence[Features]:
        return pick(self.own, places)

    def tokens(self, places: Ints) -> Ints:
        return np.array(list(map(item_tokens, pick(self.ids, places), self.fields(places))))


class SignalRows(Rows):
    """Candidates' features, which are made into objects only if a policy asks for those.

    `positions` are those in their shelves' lists, and `places` those among the `described`.
    """

    def __init__(
        self, levels: Levels, positions: Ints, described: Described, places: Ints | None = None
    ) -> None:
        self.levels, self._positions, self._described = levels, positions, described
        self._places = np.arange(len(positions)) if places is None else places
        self._count, self._kept = len(positions), {}

    @cached_property
    def tokens(self) -> Ints:
        return self._described.tokens(self._places)

    @property
    def own_fields(self) -> Sequence[Features]:
        """Without the signals."""
        return self._described.fields(self._places)

    @cached_property
    def values(self) -> Floats:
        values = _VALUES[_EACH, self.levels]
        values[POPULARITY] += _PER_PLACE * np.maximum(_PLACES - self._positions, 0)
        return np.asarray(values)

    @cached_property
    def columns(self) -> Any:  # type: ignore[override]
        """The signals alone, which are all that a model of columns goes by."""
        return dict(zip(NAMES, self.values, strict=True))

    @cached_property
    def objects(self) -> Sequence[Any]:
        own, values = self.own_fields, self.values.T.tolist()
        return [{**f, **dict(zip(NAMES, v, strict=True))} for f, v in zip(own, values, strict=True)]

    def take(self, places: Ints) -> "SignalRows":
        taken = self.levels[:, places], self._positions[places]
        return SignalRows(*taken, self._described, self._places[places])

    def numbers(self, field: str, position: int | None = None) -> Floats:
        return (
            self.values[NAMES.index(field)] if field in NAMES else super().numbers(field, position)
        )


def has_signals(items: Sequence[Item]) -> bool:
    features = features_of(items)
    return type(features) is SignalRows or (len(features) > 0 and NAMES[SCORE] in features[-1])


def signal_rows(items: Sequence[Item]) -> SignalRows:
    """Any items' signals and tokens. A signal that is missing is 0."""
    if isinstance(features := features_of(items), SignalRows):
        return features
    rows = features if isinstance(features, Rows) else Rows.of(features)
    levels = levels_of(np.nan_to_num([rows.numbers(name) for name in NAMES]).clip(0))
    own = [{n: one for n, one in fields.items() if n not in _IS_SIGNAL} for fields in rows]
    return SignalRows(levels, np.zeros(len(own), np.int64), _Given(ids_of(items), own))


_IS_SIGNAL = frozenset(NAMES)
