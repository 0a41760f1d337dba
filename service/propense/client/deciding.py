"""The client's calls that an app makes as it serves a visitor: choose, activate and reward."""

import logging
import math
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

from propense.client.batches import send_all
from propense.client.connection import Connection, MakeTransport
from propense.client.transports import AsyncTransport
from propense.domain.decision import RETRY_KEY_PREFIX
from propense.domain.errors import RequestError, ServiceError

logger = logging.getLogger("propense.client")

Json = dict[str, Any]
Id = str | int  # A number is read as its digits.
RewardStatus = Literal["recorded", "duplicate", "late", "unknown", "skipped", "unavailable"]

_WARNING_SPACING_S = 10
_REFUSALS: dict[str | None, RewardStatus] = {"window_closed": "late", "unknown_decision": "unknown"}


@dataclass(frozen=True)
class FilledSlot:
    """A slot, and the arm to show in it. A fallback has no propensity."""

    id: str
    arm: str
    propensity: float | None = None


@dataclass(frozen=True)
class Choice:
    """The arm to show, or one for each slot. A fallback has an `error` and no `decision_id`."""

    arm: str
    decision_id: str | None = None
    propensity: float | None = None
    version: int | None = None
    error: str | None = None
    slots: tuple[FilledSlot, ...] = ()
    source: str | None = None  # drawn, repeat, holdout or baseline
    reason: str | None = None  # for a fallback: timeout, unreachable, bad_reply or the API's code

    @property
    def fell_back(self) -> bool:
        return self.decision_id is None


class Deciding:
    """The deciding calls of a client. `deadline_s` is for each call that does not give its own.

    `proxy` is a URL, or false for none, or true for the environment's, which loopback bypasses.
    """

    _transport: MakeTransport = AsyncTransport

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        deadline_s: float = 3,
        *,
        proxy: str | bool = True,
    ) -> None:
        self._connection = Connection(url, api_key, proxy, self._transport)
        self._deadline_s = deadline_s
        self._warned_at = -math.inf

    async def choose(
        self,
        experiment: str,
        *,
        context: Mapping[str, Any] | None = None,
        arms: Sequence[Id | Mapping[str, Any]] | None = None,
        exclude: Sequence[Id] | None = None,
        key: Id | None = None,
        fallback: str | Sequence[str] | None = None,
        deadline_s: float | None = None,
        unit: Id | None = None,
        slots: int | Sequence[Mapping[str, Any]] | None = None,
        deferred: bool = False,
        baseline: str | None = None,
        filter: Mapping[str, Any] | None = None,
        like: Sequence[Id] | None = None,
    ) -> Choice:
        """Asks for an arm. With a `fallback`, any failure gives that arm by the deadline.

        With `slots`, the fallback is a list with an arm for each.
        """
        fields: Json = {"experiment": experiment, "context": context, "arms": arms, "key": key}
        fields |= {"exclude": exclude, "unit": unit, "slots": slots, "baseline": baseline}
        fields |= {"filter": filter, "like": like}
        try:
            body = _choosing(fields | {"deferred": deferred or None})
            return _choice(await self._post("choose", body, deadline_s))
        except Exception as error:  # Even a context that JSON cannot hold must not break the page.
            if fallback is None:
                raise
            return self._fall_back(experiment, fallback, slots, error)

    async def choose_many(
        self, /, requests: Iterable[Mapping[str, Any]], *, deadline_s: float = 60, **shared: Any
    ) -> list[Choice | ServiceError]:
        """A choice for each request, which has the arguments of `choose` on top of `shared`.

        One that fails gives its fallback, or else its error. The deadline is for each 1,000.
        """
        wanted = [{**shared, **request} for request in requests]
        fallbacks = [fields.pop("fallback", None) for fields in wanted]
        bodies = list(map(_choosing, wanted))
        replies = await send_all(self._connection, "choose/batch", bodies, deadline_s)
        choices: list[Choice | ServiceError] = []
        for body, fallback, reply in zip(bodies, fallbacks, replies, strict=True):
            if not isinstance(reply, ServiceError):
                choices.append(_choice(reply))
            elif fallback:
                choices.append(
                    self._fall_back(body.get("experiment"), fallback, body.get("slots"), reply)
                )
            else:
                choices.append(reply)
        return choices

    async def activate(
        self, choice: Choice | str | None, *, deadline_s: float | None = None
    ) -> RewardStatus:
        """Says that a deferred choice was shown."""
        return await self._report("activate", _naming(choice), deadline_s)

    async def reward(
        self,
        choice: Choice | str | None,
        reward: float = 1,
        *,
        deadline_s: float | None = None,
        slot: str | None = None,
        arm: str | None = None,
        metric: str | None = None,
        reward_id: str | None = None,
    ) -> RewardStatus:
        """Rewards a choice or its `decision_id`. Raises only if the reward or the key is wrong."""
        body = _rewarding(choice, reward, slot=slot, arm=arm, metric=metric, reward_id=reward_id)
        return await self._report("reward", body, deadline_s)

    async def reward_many(
        self, rewards: Iterable[Mapping[str, Any]], *, deadline_s: float = 60
    ) -> list[RewardStatus | ServiceError]:
        """The status or the error of each reward, which has the arguments of `reward`."""
        bodies = [_rewarding(**fields) for fields in rewards]
        sent = [body for body in bodies if body]
        replies = iter(await send_all(self._connection, "reward/batch", sent, deadline_s))
        return [self._status(next(replies)) if body else "skipped" for body in bodies]

    async def send_events(
        self, events: Iterable[Mapping[str, Any]], *, deadline_s: float = 60
    ) -> list[str | ServiceError]:
        """The status or the error of each event. One without an id gets one, for safe retries."""
        bodies = [
            {**event, "id": secrets.token_urlsafe(12)} if event.get("id") in (None, "") else event
            for event in events
        ]
        replies = await send_all(self._connection, "events", bodies, deadline_s, b"events")
        return [one if isinstance(one, ServiceError) else one["status"] for one in replies]

    async def merge(self, unit: Id, also: Id, *, deadline_s: float | None = None) -> str:
        """Makes two ids one person, as at a login. Raises ServiceError."""
        reply = await self._post("units/merge", {"unit": unit, "also": also}, deadline_s)
        return str(reply["status"])

    async def _report(self, path: str, body: Json | None, deadline_s: float | None) -> RewardStatus:
        if body is None:
            return "skipped"
        try:
            reply = await self._post(path, body, deadline_s)
        except ServiceError as error:
            reply = error
        if isinstance(status := self._status(reply), ServiceError):
            raise status
        return status

    def _status(self, reply: Json | ServiceError) -> RewardStatus | ServiceError:
        if not isinstance(reply, ServiceError):
            return cast(RewardStatus, reply["status"])
        if not reply.is_outage:
            return _REFUSALS.get(reply.code, reply)
        self._warn("a reward may be lost", reply)
        return "unavailable"

    def _fall_back(
        self, experiment: object, fallback: str | Sequence[str], slots: Any, error: Exception
    ) -> Choice:
        self._warn(f"{experiment} fell back", error)
        arms = [fallback] if isinstance(fallback, str) else fallback
        listed = [{}] * min(slots, len(arms)) if isinstance(slots, int) else slots or ()
        filled = (
            FilledSlot(slot.get("id") or str(place), arm)
            for place, (slot, arm) in enumerate(zip(listed, arms, strict=False))
        )
        reason = error.reason if isinstance(error, ServiceError) else RequestError.code
        return Choice(arms[0], error=str(error), slots=tuple(filled), reason=reason)

    async def _post(self, path: str, body: Mapping[str, Any], deadline_s: float | None) -> Any:
        deadline_s = self._deadline_s if deadline_s is None else deadline_s
        return await self._connection.call("POST", path, deadline_s, body=body, retry=True)

    def _warn(self, what: str, error: Exception) -> None:
        if time.monotonic() > self._warned_at + _WARNING_SPACING_S:
            self._warned_at = time.monotonic()
            logger.warning("%s: %s", what, error)


def _choosing(fields: Mapping[str, Any]) -> Json:
    body = {name: value for name, value in fields.items() if value is not None}
    if "context" in body:
        body["context"] = dict(body["context"])
    # The key makes a retry return the decision that a lost reply held.
    return {"key": RETRY_KEY_PREFIX + secrets.token_urlsafe(12)} | body


def _choice(reply: Json) -> Choice:
    if "decision_id" not in reply:
        raise ServiceError("the reply, HTTP 200, is not Propense's; check the URL", 200)
    told = {name: reply[name] for name in ("arm", "decision_id", "propensity", "version")}
    slots = tuple(
        FilledSlot(one["id"], one["arm"], one["propensity"]) for one in reply.get("slots", ())
    )
    return Choice(**told, slots=slots, source=reply.get("source", "drawn"))


def _naming(choice: Choice | str | None) -> Json | None:
    """The body that names a decision, or None for a fallback."""
    decision_id = choice.decision_id if isinstance(choice, Choice) else choice
    return {"decision_id": decision_id} if decision_id else None


def _rewarding(
    choice: Choice | str | None, reward: float = 1, **details: str | None
) -> Json | None:
    if (body := _naming(choice)) is None:
        return None
    # The id keeps a retry from counting twice where rewards add up.
    body |= {"reward": float(reward), "reward_id": secrets.token_urlsafe(12)}
    return body | {name: value for name, value in details.items() if value is not None}
