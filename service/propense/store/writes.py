"""The hot path's operations, and how a batch of each kind becomes one Redis command."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from propense.domain import limits
from propense.store import keys, records
from propense.store.link import Argument, Command, Script

_DECIDE = Script("decide")
_REWARD = Script("reward")

STORED = 1
DRAW_AGAIN = 0


class Operation(Protocol):
    """Operations of one `group` go into one command, which gives a reply for each."""

    experiment: str

    @property
    def group(self) -> Hashable: ...

    @classmethod
    def command(cls, batch: Sequence[Self]) -> Command: ...


@dataclass(slots=True)
class StoreDecision:
    """Replies STORED, DRAW_AGAIN, or the key's open decision for `split_sticky`."""

    experiment: str
    token: bytes
    record: bytes
    slate: records.Slate
    key: str | None
    replaces: bytes

    @property
    def group(self) -> Hashable:
        return StoreDecision, self.experiment, records.closing_second(self.token)

    @classmethod
    def command(cls, batch: Sequence[Self]) -> Command:
        name, second = batch[0].experiment, records.closing_second(batch[0].token)
        used = [*keys.statistics(name), keys.closing(name), keys.bucket(name, second)]
        used += [keys.sticky(name, decision.key) for decision in batch if decision.key]
        slates = dict(decision.slate for decision in batch)
        arguments: list[Argument] = [second, limits.REMEMBERED_ARMS, len(slates)]
        for slate in slates.items():
            arguments += slate
        for decision in batch:
            arguments += decision.token, decision.record, decision.replaces
        return _DECIDE(used, *arguments)


@dataclass(slots=True)
class StoreReward:
    """Replies recorded, duplicate, late or unknown; or [the decision's head] if out of range."""

    experiment: str
    token: bytes
    packed: bytes

    @property
    def group(self) -> Hashable:
        return StoreReward, self.experiment

    @classmethod
    def command(cls, batch: Sequence[Self]) -> Command:
        name = batch[0].experiment
        used = list(keys.statistics(name))
        used += [keys.bucket(name, records.closing_second(reward.token)) for reward in batch]
        return _REWARD(used, *(part for reward in batch for part in (reward.token, reward.packed)))


@dataclass(slots=True)
class FindByKey:
    """Replies the key's open decision for `split_sticky`, or None."""

    experiment: str
    key: str

    @property
    def group(self) -> Hashable:
        return FindByKey, self.experiment

    @classmethod
    def command(cls, batch: Sequence[Self]) -> Command:
        return ("MGET", *(keys.sticky(lookup.experiment, lookup.key) for lookup in batch))


def split_sticky(held: bytes) -> tuple[bytes, records.Head]:
    return held[: records.TOKEN_BYTES], records.unpack_head(held[records.TOKEN_BYTES :])[0]
