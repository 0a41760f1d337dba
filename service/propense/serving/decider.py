"""Choosing and rewarding. Each returns only once Redis holds its write."""

import os
from collections.abc import Callable
from random import Random
from typing import Literal

from pydantic_core import to_json

from propense.domain.decision import (
    RANDOM_BYTES,
    TOKEN_BYTES,
    Decision,
    Outcome,
    make_token,
    split_decision_id,
)
from propense.domain.errors import (
    RequestError,
    StoreUnavailableError,
    UnknownDecisionError,
    WindowClosedError,
)
from propense.domain.messages import ChooseRequest, RewardRequest
from propense.serving.arm_sets import Distribution
from propense.serving.snapshots import Snapshot, Snapshots
from propense.store.decisions import DRAW_AGAIN, STORED, DecisionStore, decision_from_head
from propense.store.link import Link

_MAX_DRAWS = 5


class Decider:
    """What /choose and /reward do, for one worker."""

    def __init__(
        self, link: Link, snapshots: Snapshots, on_batch: Callable[[int], None], random: Random
    ) -> None:
        self._snapshots = snapshots
        self._store = DecisionStore(link, on_batch)
        self._uniform = random.random

    async def choose(self, request: ChooseRequest) -> tuple[Decision, bool]:
        """The decision, and whether it is new rather than the open one of the request's key."""
        name, replaces = request.experiment, b""
        snapshot = self._snapshots.recent(name) or await self._snapshots.refresh(name)
        # A draw is discarded only for reasons that do not depend on the arm it gave,
        # so the one that is kept still has its stated propensity.
        for _ in range(_MAX_DRAWS):
            distribution = snapshot.without_context(request) or await snapshot.with_context(request)
            decision, arm_set = self._draw(request, snapshot, distribution), distribution.arm_set
            reply = await self._store.add(
                decision, arm_set.offer, replaces, snapshot.stored.state_format
            )
            if reply == STORED:
                return decision, True
            if reply == DRAW_AGAIN:
                snapshot = await self._snapshots.refresh(name)
                continue
            held = decision_from_head(name, reply)
            if arm_set.includes(held.arm):
                return held, False
            replaces = held.token
        raise StoreUnavailableError("the experiment or the key kept changing during the request")

    def _draw(
        self, request: ChooseRequest, snapshot: Snapshot, distribution: Distribution
    ) -> Decision:
        config, arm_set = snapshot.stored.config, distribution.arm_set
        place = distribution.sampler.draw(self._uniform())
        arm, contested = arm_set.arms[place], distribution.contested
        return Decision(
            experiment=request.experiment,
            token=make_token(snapshot.closes_at_us(), os.urandom(RANDOM_BYTES)),
            version=snapshot.stored.version,
            propensity=distribution.probabilities.item(place),
            reward_low=config.reward_range[0],
            reward_high=config.reward_range[1],
            default_reward=config.default_reward,
            window_us=snapshot.window_us,
            arm=arm,
            offer=arm_set.offer.digest,
            probabilities=distribution.packed,
            context=to_json(request.context) if request.context else b"{}",
            key=request.key,
            features=to_json(arm_set.features.get(arm, {})) if snapshot.teaches else None,
            champion_propensity=contested and contested[0].item(place),
            challenger_propensity=contested and contested[1].item(place),
        )

    async def reward(self, request: RewardRequest) -> Literal["recorded", "duplicate"]:
        name, token = await self._find(request)
        match await self._store.add_outcome(name, token, Outcome(request.reward)):
            case b"recorded":
                return "recorded"
            case b"duplicate":
                return "duplicate"
            case b"late":
                raise WindowClosedError(
                    "decision_id: its reward window has closed; if rewards often take this long, "
                    "raise the experiment's reward_window_s"
                )
            case [held]:
                decision = decision_from_head(name, held)
                raise RequestError(
                    f"reward: {request.reward!r} lies outside this decision's reward_range "
                    f"[{decision.reward_low:g}, {decision.reward_high:g}]"
                )
            case _:
                raise UnknownDecisionError("decision_id: there is no such decision")

    async def _find(self, request: RewardRequest) -> tuple[str, bytes]:
        if request.experiment and request.key:
            held = await self._store.find(request.experiment, request.key)
            if held is None:
                raise UnknownDecisionError(
                    f"key: it has no open decision in {request.experiment!r}; either none was "
                    "made, or its reward window has closed"
                )
            return request.experiment, held[:TOKEN_BYTES]
        found = split_decision_id(request.decision_id or "")
        if found is None or request.experiment not in (None, found[0]):
            raise UnknownDecisionError("decision_id: there is no such decision")
        return found
