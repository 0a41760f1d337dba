"""Choose and reward. Each returns only once Redis holds its write."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Literal

from pydantic_core import to_json

from propense.domain.errors import (
    RequestError,
    StoreUnavailableError,
    UnknownDecisionError,
    WindowClosedError,
)
from propense.domain.messages import ChooseRequest, RewardRequest
from propense.serving.snapshots import Snapshots
from propense.store import records, writes
from propense.store.group_commit import GroupCommit
from propense.store.link import Link

_MAX_DRAWS = 5


@dataclass(slots=True)
class Decision:
    token: bytes
    head: records.Head
    is_new: bool


class Decider:
    def __init__(
        self, link: Link, snapshots: Snapshots, on_batch: Callable[[int], None], random: Random
    ) -> None:
        self._snapshots = snapshots
        self._commits = GroupCommit(link, on_batch)
        self._uniform = random.random

    async def choose(self, request: ChooseRequest) -> Decision:
        name = request.experiment
        key = request.key.encode() if request.key else b""
        context = to_json(request.context) if request.context else b""
        snapshot = self._snapshots.recent(name) or await self._snapshots.refresh(name)
        replaces = b""
        # A draw is discarded only for reasons that do not depend on the arm it gave,
        # so the one that is kept still has its stated odds.
        for _ in range(_MAX_DRAWS):
            odds = snapshot.without_context(request) or await snapshot.with_context(request)
            menu, index = odds.menu, odds.sampler.draw(self._uniform())
            head, packed_head, vector = snapshot.packed(odds, index)
            features = to_json(menu.items[index].features) if snapshot.teaches else b""
            token = records.new_token(snapshot.closes_at_us())
            record = records.pack_record(packed_head, menu.slate, key, context, features, vector)
            reply = await self._commits.submit(
                writes.StoreDecision(name, token, record, menu.slate, request.key, replaces)
            )
            if reply == writes.STORED:
                return Decision(token, head, True)
            if reply == writes.DRAW_AGAIN:
                snapshot = await self._snapshots.refresh(name)
                continue
            held_token, held = writes.split_sticky(reply)
            if menu.offers(held.arm):
                return Decision(held_token, held, False)
            replaces = held_token
        raise StoreUnavailableError("the experiment or the key kept changing during the request")

    async def reward(self, request: RewardRequest) -> Literal["recorded", "duplicate"]:
        name, token = await self._find(request)
        packed = records.pack_reward(request.reward)
        match await self._commits.submit(writes.StoreReward(name, token, packed)):
            case b"recorded":
                return "recorded"
            case b"duplicate":
                return "duplicate"
            case b"late":
                raise WindowClosedError(
                    "decision_id: its reward window has closed; if rewards often take this long, "
                    "raise the experiment's reward_window_s"
                )
            case [packed_head]:
                head, _ = records.unpack_head(packed_head)
                raise RequestError(
                    f"reward: {request.reward!r} lies outside this decision's reward_range "
                    f"[{head.reward_low:g}, {head.reward_high:g}]"
                )
            case _:
                raise UnknownDecisionError("decision_id: there is no such decision")

    async def _find(self, request: RewardRequest) -> tuple[str, bytes]:
        if request.experiment and request.key:
            held = await self._commits.submit(writes.FindByKey(request.experiment, request.key))
            if held is None:
                raise UnknownDecisionError(
                    f"key: it has no open decision in {request.experiment!r}; either none was "
                    "made, or its reward window has closed"
                )
            return request.experiment, writes.split_sticky(held)[0]
        found = records.split_decision_id(request.decision_id or "")
        if found is None or request.experiment not in (None, found[0]):
            raise UnknownDecisionError("decision_id: there is no such decision")
        return found
