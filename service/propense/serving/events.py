"""Taking events and merges. Each is answered only once Redis holds it."""

import time
from collections.abc import Awaitable, Sequence

from propense.domain import limits
from propense.domain.callers import Caller
from propense.domain.errors import ConflictError, RequestError
from propense.domain.events import Event, MergeRequest
from propense.domain.messages import Status
from propense.domain.public import refusal_of_value
from propense.domain.times import to_microseconds
from propense.serving.people import People
from propense.store.redis.memory import no_room

_CLOCK_SLACK_US = 300_000_000  # by which a sender's clock may be ahead
_UNSOUND_TIME = "time: expected one from 1970 until now; check its zone and the clock"


class EventTaker:
    """What /events and /units/merge do, for one worker."""

    def __init__(self, people: People) -> None:
        self._records, self._stored_as = people.records, people.pseudonyms.of

    async def take(self, events: Sequence[Event], caller: Caller) -> list[Status | RequestError]:
        scope, latest_us = " ".join(caller.patterns or ()), time.time() * 1e6 + _CLOCK_SLACK_US
        is_public = caller.is_public
        writes: list[Awaitable[bytes] | RequestError] = []
        for event in events:
            time_us = to_microseconds(event.time) if event.time else -round(event.age_s * 1e6)
            if event.time and not 0 < time_us < latest_us:
                writes.append(RequestError(_UNSOUND_TIME))
            elif is_public and event.value != 1:
                writes.append(refusal_of_value("value"))
            else:
                unit = self._stored_as(event.unit)
                writes.append(self._records.add(unit, event, time_us, scope, is_public))
        results: list[Status | RequestError] = []
        for write in writes:
            try:
                results.append(write if isinstance(write, RequestError) else _status(await write))
            except RequestError as error:
                results.append(error)
        return results

    async def merge(
        self, request: MergeRequest, caller: Caller, *, if_alone: bool = False
    ) -> Status:
        """With `if_alone`, it is refused if `also` has already been merged with someone else."""
        caller.require("decide")
        caller.require_unlimited("units are merged everywhere")
        unit, also = self._stored_as(request.unit), self._stored_as(request.also)
        own, theirs = await self._records.records([unit, also])
        if unit == also or (also in own.ids and unit in theirs.ids):
            return "duplicate"
        if if_alone and theirs.ids and unit not in theirs.ids:
            raise ConflictError("anonymousId: it is already another user's")
        if len(ids := {unit, also, *own.ids, *theirs.ids}) > limits.MERGED_IDS:
            raise ConflictError(
                f"also: one person may have at most {limits.MERGED_IDS} ids; check that neither of "
                "these is one that many visitors share"
            )
        await self._records.queue_merge(unit, also)
        await self._records.link(ids)
        return "recorded"


def _status(reply: bytes) -> Status:
    match reply:
        case b"recorded":
            return "recorded"
        case b"duplicate":
            return "duplicate"
        case b"old":
            raise ConflictError(
                f"time: the unit has {limits.UNIT_EVENTS:,} later events, so whether this one has "
                "come before can no longer be told"
            )
    raise no_room("more events")
