"""Rewarding and activating. Each returns only once Redis holds its write."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any

from pydantic_core import from_json

from propense.domain import limits
from propense.domain.decision import Decision, split_decision_id
from propense.domain.errors import RequestError, UnknownDecisionError, WindowClosedError
from propense.domain.messages import ActivateRequest, RewardRequest, Status
from propense.domain.public import PUBLIC_ID
from propense.serving.people import People
from propense.store.decisions.records import unpack_summary
from propense.store.decisions.writes import DecisionStore

_NO_SUCH_DECISION = "decision_id: there is no such decision"
_RETRIED_VISITS = 50


class Rewarder:
    """What /reward and /activate do, for one worker."""

    def __init__(self, store: DecisionStore, people: People) -> None:
        self._store, self._people = store, people

    async def activate(self, request: ActivateRequest) -> Status:
        return _status(await self._store.activate(*await self._find(request)))

    async def reward(self, request: RewardRequest) -> Status:
        return await self._reward(await self._find(request), request)

    async def in_order(self, requests: Sequence[RewardRequest]) -> list[Awaitable[Status]]:
        """An awaitable for each request. Redis gets them in the order in which they are started."""
        found = await asyncio.gather(*map(self._find, requests), return_exceptions=True)
        return list(map(self._reward, found, requests))

    async def _reward(
        self, found: tuple[str, bytes] | BaseException, request: RewardRequest
    ) -> Status:
        if isinstance(found, BaseException):
            raise found
        match await self._store.reward(*found, request):
            case [problem, summary, metrics]:
                page = unpack_summary(found[0], summary)
                raise RequestError(_MISFITS[problem](request, page, from_json(metrics or b"{}")))
            case reply:
                return _status(reply)

    async def _find(self, request: ActivateRequest) -> tuple[str, bytes]:
        if request.experiment and request.key:
            token = await self._store.find(request.experiment, request.key)
            if token is None:
                if isinstance(request, RewardRequest):
                    await self._store.lose(request.experiment, request.key, request)
                raise UnknownDecisionError(
                    f"key: it has no open decision in {request.experiment!r}; either none was "
                    "made, or its reward window has closed"
                )
            return request.experiment, token
        if request.experiment and isinstance(request, RewardRequest) and request.unit:
            return request.experiment, await self._latest(request.experiment, request.unit, request)
        found = split_decision_id(request.decision_id or "")
        if found is None or request.experiment not in (None, found[0]):
            raise UnknownDecisionError(_NO_SUCH_DECISION)
        return found

    async def _latest(self, name: str, unit: str, sent: RewardRequest) -> bytes:
        """The token of a person's latest decision, preferring one that was shown with any `arm`."""
        people = self._people
        if not (visits := await people.visits_of(name, await people.ids_of(unit))):
            raise UnknownDecisionError(
                f"unit: it has no open decision in {name!r}; either none was made with this "
                "`unit`, or its reward window has closed"
            )
        # A retry belongs where its first attempt went.
        if sent.reward_id and sent.reward_id != PUBLIC_ID and len(visits) > 1:
            recent, suffix = visits[-_RETRIED_VISITS:], sent.reward_id.encode()
            visits = await people.visits.having(name, recent, b"i", suffix) or visits
        return max(reversed(visits), key=lambda one: (sent.arm in one.arms, one.is_shown)).token


def _status(reply: bytes) -> Status:
    match reply:
        case b"recorded":
            return "recorded"
        case b"duplicate":
            return "duplicate"
        case b"late":
            raise WindowClosedError(
                "decision_id: its reward window has closed; if rewards often take this long, "
                "raise the experiment's reward_window_s"
            )
        case b"full":
            raise RequestError(
                f"decision_id: it has had the {limits.REWARDS} rewards that a decision can take; "
                "add some up before sending them"
            )
    raise UnknownDecisionError(_NO_SUCH_DECISION)


def _wrong_slot(request: RewardRequest, page: list[Decision], _: Any) -> str:
    field = "arm" if request.arm and not request.slot else "slot"
    if page[0].slot is None:
        return f"{field}: this decision has no slots, and its arm is {page[0].arm!r}"
    filled = ", ".join(f"{one.slot!r} has {one.arm!r}" for one in page)[:500]
    if request.slot or request.arm:
        return f"{field}: it is none of this decision's, in which {filled}"
    return f"slot: say which one earned the reward, or give its arm; {filled}"


def _unknown_metric(request: RewardRequest, _: Any, metrics: dict[str, Any]) -> str:
    known = ", ".join(metrics) or "none"
    return (
        f"metric: {request.metric!r} was not among the experiment's metrics when this decision "
        f"was made, which were: {known}"
    )


def _out_of_range(request: RewardRequest, page: list[Decision], metrics: dict[str, Any]) -> str:
    what, low, high = "this decision's reward_range", page[0].reward_low, page[0].reward_high
    if request.metric:
        what, (low, high) = f"the range of {request.metric}", metrics[request.metric]["range"]
    return f"reward: {request.reward!r} lies outside {what} [{low:g}, {high:g}]"


_MISFITS = {b"slot": _wrong_slot, b"metric": _unknown_metric, b"range": _out_of_range}
