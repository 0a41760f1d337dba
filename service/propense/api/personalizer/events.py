"""Rank, reward and activate, each with or without slots."""

from collections.abc import Awaitable
from functools import partial
from itertools import repeat

import msgspec

from propense.api.deciding import counted, each
from propense.api.personalizer.bodies import fields_in, rank_request, reward_requests
from propense.api.personalizer.retries import Retries
from propense.api.refusal_counts import RefusalCounts
from propense.domain.callers import ANYONE
from propense.domain.errors import RequestError, UnknownDecisionError, WindowClosedError
from propense.domain.messages import ActivateRequest, RewardRequest
from propense.domain.validation import validated
from propense.serving.decider import Decider
from propense.serving.distributions import Distribution
from propense.serving.rewards import Rewarder
from propense.store.decisions.writes import random_pieces

# Personalizer joins rewards to events afterwards, so its clients expect no error for these.
_NOT_JOINED = (UnknownDecisionError, WindowClosedError)


class _Ranked(msgspec.Struct, gc=False):
    id: str
    probability: float


class Events:
    """The handlers of rank, reward and activate. Each returns the body of its reply."""

    def __init__(
        self, decider: Decider, rewarder: Rewarder, refusals: RefusalCounts, retries: Retries
    ) -> None:
        self._retries = retries
        self._decider, self._rewarder, self._refusals = decider, rewarder, refusals
        self._new_ids = random_pieces(16)

    async def rank(self, loop: str, body: bytes, slots: bool) -> bytes:
        request, arms = rank_request(loop, body, self._new_ids, slots)
        drawn_from: list[Distribution] = []
        page, offers = await self._decider.choose(request, drawn_from)
        if slots:
            filled = [{"id": one.slot, "rewardActionId": one.arm} for one in page]
            return msgspec.json.encode({"slots": filled, "eventId": request.key})
        chances, winner = await self._decider.probabilities(page[0], offers), page[0].arm
        best_first = drawn_from[0].best_first(page[0].drawn_by) if drawn_from else None
        best_first = best_first or sorted(chances, key=chances.__getitem__, reverse=True)
        ids = dict.fromkeys((winner, *best_first, *arms.ids))
        ranking = list(map(_Ranked, ids, map(chances.get, ids, repeat(0.0))))
        return msgspec.json.encode(
            {"ranking": ranking, "eventId": request.key, "rewardActionId": winner}
        )

    async def reward(
        self, loop: str, body: bytes, slots: bool, event_id: str, request_id: str
    ) -> bytes:
        fields = fields_in(body)
        adds_up = (await self._decider.config_of(loop)).reward_aggregation in ("sum", "mean")
        if request_id or not adds_up:
            await self._store(loop, reward_requests(loop, event_id, fields, request_id, slots))
        else:
            async with self._retries.request_id(loop, event_id, body) as id:
                await self._store(loop, reward_requests(loop, event_id, fields, id, slots))
        return b""

    async def _store(self, loop: str, requests: list[RewardRequest]) -> None:
        if len(requests) == 1:
            await self._unless_unjoined(loop, counted(self._rewarder.reward(requests[0])))
        else:
            rewarding = list(map(counted, await self._rewarder.in_order(requests)))
            for outcome in await each(partial(self._unless_unjoined, loop), rewarding):
                if isinstance(outcome, RequestError):
                    raise outcome

    async def activate(self, loop: str, event_id: str) -> bytes:
        request = validated(ActivateRequest, {"experiment": loop, "key": event_id})
        await self._unless_unjoined(loop, self._rewarder.activate(request))
        return b""

    async def _unless_unjoined(self, loop: str, writing: Awaitable[object]) -> None:
        """Raises the write's error, unless it is only that this loop has no such open event."""
        try:
            await writing
        except _NOT_JOINED as error:
            await self._decider.config_of(loop)
            self._refusals.note(error, loop, ANYONE)
