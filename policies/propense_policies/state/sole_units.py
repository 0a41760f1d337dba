"""Which of the values that a linear model has a slot for have come from one unit alone.

Such a value may be that unit's address or name, so it must go when the unit is erased.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from propense_policies.features.growing import GrowingVocabulary
from propense_policies.features.terms import Key
from propense_policies.visits import Feedback

_ERASED = "(erased {})"
_MOST_SENDERS = 2  # One unit may be known both by its id and by its pseudonym.


@dataclass
class SoleUnits:
    """For a vocabulary of contexts, each text that may be from one unit, with its senders."""

    senders: dict[Key, frozenset[int]] = field(default_factory=dict)

    def update(
        self, before: Collection[Key], vocabulary: GrowingVocabulary, feedback: Feedback
    ) -> None:
        """Takes in rows that the vocabulary has just observed. It had the keys `before`."""
        if feedback.units is None or not (self.senders or feedback.units.any()):
            return
        texts = {key for key in vocabulary.keys if isinstance(key[1], str)}
        found = {
            k: set(self.senders.get(k, ())) for k in texts if k in self.senders or k not in before
        }
        rows = set(zip(feedback.context_of.tolist(), feedback.units.tolist(), strict=True))
        for name in {name for name, _ in found}:
            for place, unit in rows:
                for text in _texts(feedback.contexts[place].get(name)):
                    if (name, text) in found:
                        found[name, text].add(unit)
        self.senders = {
            key: frozenset(units)
            for key, units in found.items()
            if 0 < len(units) <= _MOST_SENDERS and all(units)
        }

    def erase(self, units: Collection[int], vocabulary: GrowingVocabulary) -> None:
        """Forgets these units, and takes the values that only they sent off their slots."""
        for key, senders in list(self.senders.items()):
            if others := senders.difference(units):
                self.senders[key] = others
            else:
                vocabulary.rename(key, _ERASED.format(vocabulary.keys.index(key)))
                del self.senders[key]


def _texts(value: object) -> list[str]:
    if isinstance(value, list):
        return [tag for tag in value if isinstance(tag, str)]
    return [value] if isinstance(value, str) else []
