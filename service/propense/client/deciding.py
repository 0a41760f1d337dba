"""The calls that stand in the path of a page."""

import logging
import math
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from propense.client.connection import Connection
from propense.domain.errors import ServiceError

logger = logging.getLogger("propense.client")

RewardStatus = Literal["recorded", "duplicate", "late", "unknown", "skipped", "unavailable"]

_WARNING_SPACING_S = 10
_REFUSALS: dict[str | None, RewardStatus] = {"window_closed": "late", "unknown_decision": "unknown"}


@dataclass(frozen=True)
class Choice:
    """The arm to show. A fallback is no decision, so it has only `arm` and the `error`."""

    arm: str
    decision_id: str | None = None
    propensity: float | None = None
    version: int | None = None
    error: str | None = None

    @property
    def fell_back(self) -> bool:
        return self.decision_id is None


class Deciding:
    def __init__(
        self, url: str = "http://127.0.0.1:8000", api_key: str | None = None, deadline_s: float = 3
    ) -> None:
        self._connection = Connection(url, api_key)
        self._deadline_s = deadline_s
        self._warned_at = -math.inf

    async def choose(
        self,
        experiment: str,
        *,
        context: Mapping[str, Any] | None = None,
        arms: Sequence[str | Mapping[str, Any]] | None = None,
        exclude: Sequence[str] | None = None,
        key: str | None = None,
        fallback: str | None = None,
        deadline_s: float | None = None,
    ) -> Choice:
        """Asks for an arm. With a `fallback`, any failure gives that arm by the deadline."""
        try:
            body = {
                "experiment": experiment,
                "context": context and dict(context),
                "arms": arms,
                "exclude": exclude,
                # The key makes a retry return the decision that a lost reply held.
                "key": secrets.token_urlsafe(12) if key is None else key,
            }
            reply = await self._post("choose", body, deadline_s)
            return Choice(reply["arm"], reply["decision_id"], reply["propensity"], reply["version"])
        except Exception as error:  # Even a context that JSON cannot hold must not break the page.
            if fallback is None:
                raise
            self._warn(f"{experiment} fell back", error)
            return Choice(fallback, error=str(error))

    async def reward(
        self, choice: Choice | str | None, reward: float = 1, *, deadline_s: float | None = None
    ) -> RewardStatus:
        """Rewards a choice or its `decision_id`. Raises only if the reward or the key is wrong."""
        decision_id = choice.decision_id if isinstance(choice, Choice) else choice
        if not decision_id:
            return "skipped"
        try:
            body = {"decision_id": decision_id, "reward": float(reward)}
            status: RewardStatus = (await self._post("reward", body, deadline_s))["status"]
        except ServiceError as error:
            if error.code in _REFUSALS:
                return _REFUSALS[error.code]
            if not error.is_outage:
                raise
            self._warn("a reward may be lost", error)
            return "unavailable"
        return status

    async def _post(self, path: str, body: Mapping[str, Any], deadline_s: float | None) -> Any:
        deadline_s = self._deadline_s if deadline_s is None else deadline_s
        return await self._connection.call("POST", path, deadline_s, body=body, retry=True)

    def _warn(self, what: str, error: Exception) -> None:
        if time.monotonic() > self._warned_at + _WARNING_SPACING_S:
            self._warned_at = time.monotonic()
            logger.warning("%s: %s", what, error)
