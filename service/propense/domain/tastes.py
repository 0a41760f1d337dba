"""How the items of a unit's events count in one experiment: for, against, or as a bar."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from propense.domain.decision import REWARD
from propense.domain.events import is_within
from propense.domain.experiment import ExperimentConfig

# As item_lists.lua has it. An odd second marks an event whose value was 0 or less.
ITEM_EVENT = np.dtype([("code", "<u8"), ("second", "<u4")])

_OTHER_EVENTS = 0.5  # beside those that are rewards


class Meaning(NamedTuple):
    weight: float  # in the item's favour, or −1 against it
    bars: bool


def foreign_events(catalogue: str | None, configs: Iterable[ExperimentConfig]) -> frozenset[str]:
    """The names that only other catalogues' experiments use. Their ids are of other things."""
    own: set[str] = set()
    others: set[str] = set()
    for config in configs:
        names = own if config.catalogue == catalogue else others
        names.update(config.event_targets, config.exclude_after)
    return frozenset(others - own)


class Tastes:
    """What each label of events means in an experiment."""

    def __init__(self, name: str, config: ExperimentConfig, foreign: Collection[str] = ()) -> None:
        self._name, self._config = name, config
        self._foreign = set(foreign).difference(config.event_targets, config.exclude_after)
        self._meanings: dict[bytes, Meaning] = {}

    def of(self, label: bytes) -> Meaning:
        if label not in self._meanings:
            if len(self._meanings) > 10_000:
                self._meanings.clear()
            self._meanings[label] = self._meaning(*label.decode().split("\0"))
        return self._meanings[label]

    def _meaning(self, scope: str, event: str) -> Meaning:
        config = self._config
        if event in self._foreign or not is_within(scope, self._name):
            return Meaning(0.0, bars=False)
        weight = _OTHER_EVENTS if config.reward_events else 1.0
        for target, multiplier in config.event_targets.get(event, {}).items():
            is_harm = target != REWARD and config.metrics[target].better == "lower"
            if multiplier and (multiplier < 0) != is_harm:
                weight = -1.0
                break
            weight = 1.0 if target == REWARD and multiplier else weight
        return Meaning(weight, event in config.exclude_after)

    def sorted_out(
        self, by_label: Iterable[tuple[bytes, bytes]]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """The codes of the items that a person has liked, the latest last, and of those barred."""
        liked: list[bytes] = []
        against: list[bytes] = []
        barred = []
        for label, entries in by_label:
            weight, bars = self.of(label)
            if weight:
                (liked if weight > 0 else against).append(entries)
            if bars:
                barred.append(entries)
        events = np.frombuffer(b"".join(liked), ITEM_EVENT)
        seconds = events["second"]
        order = seconds.argsort(kind="stable")
        codes = events["code"][order[seconds[order] & 1 == 0]]
        if against:
            codes = codes[~np.isin(codes, np.frombuffer(b"".join(against), ITEM_EVENT)["code"])]
        return codes, np.frombuffer(b"".join(barred), ITEM_EVENT)["code"]
