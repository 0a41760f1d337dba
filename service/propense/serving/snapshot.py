"""A worker's recent view of each experiment."""

import asyncio
import time

from propense.errors import UnknownExperimentError
from propense.serving.menus import MAX_CACHED_ARMS, Menus
from propense.serving.messages import ChooseRequest
from propense.serving.odds import Distribution, Scorer, counting_odds
from propense.serving.recommender import Recommender
from propense.store.absent import mark_offered
from propense.store.experiments import State, read_state
from propense.store.linear import LinearCopy
from propense.store.link import Link
from propense.store.models import keep_catalogue, model_field
from propense.store.records import Head
from propense_policies import ContextualPolicy
from propense_policies.linear.predictor import Predictor
from propense_policies.model_policy import ModelPolicy

MAX_AGE_S = 0.1
# With many experiments busy at once, refreshes of counting policies are spaced out instead, so
# that they take about a tenth of the worker's time. Each snapshot then serves few decisions.
_REFRESH_SPACING_S = 0.004
_MAX_SPACED_AGE_S = 3.0
# A newer linear model is solved in the background, unless the one in use is older than this.
_MAX_MODEL_AGE_S = 0.35


class Snapshot:
    def __init__(self, state: State, asked_at: float, menus: Menus) -> None:
        self.state = state
        self.menus = menus
        self.scorer: Scorer | Recommender | None = None
        self.expires_at = asked_at + MAX_AGE_S
        self._window_us = round(state.config.reward_window_s * 1e6)
        # Measured from the reply, this clock trails Redis's and never leads it.
        self._closing_offset_us = state.read_at_us + self._window_us - time.monotonic_ns() // 1000
        self._cached: dict[bytes, Distribution] = {}
        self._cached_arms = 0

    def closes_at_us(self) -> int:
        """When the window of a decision made now closes, by Redis's clock."""
        return time.monotonic_ns() // 1000 + self._closing_offset_us

    def distribution(self, request: ChooseRequest) -> Distribution:
        """Under a policy that has no scorer."""
        menu = self.menus.of(request)
        if cached := self._cached.get(menu.slate.field):
            return cached
        distribution = Distribution(menu, counting_odds(self.state, menu.arms))
        self._cached_arms += len(menu.arms)
        if self._cached_arms <= MAX_CACHED_ARMS:
            self._cached[menu.slate.field] = distribution
        return distribution

    def head(self, distribution: Distribution, index: int) -> tuple[Head, bytes]:
        """The head of a decision for this arm, also in packed form."""
        if index not in distribution.heads:
            config = self.state.config
            head = Head(
                self.state.version,
                distribution.probabilities.item(index),
                *config.reward_range,
                config.default_reward,
                self._window_us,
                distribution.menu.arms[index],
            )
            distribution.heads[index] = head, head.pack()
        return distribution.heads[index]


class _Configured:
    """What outlasts a snapshot, for as long as the configuration stands."""

    def __init__(self, link: Link, state: State) -> None:
        self.changed_at_us = state.changed_at_us
        self._link = link
        self._menus, self._menus_since = Menus(state.config), time.monotonic()
        self._recommender: Recommender | None = None
        self._linear = LinearCopy(state.name)
        self._predictor: Predictor | None = None
        self._predictor_revision = -1
        self._predictor_current_at = 0.0
        self._solving: asyncio.Task[Predictor] | None = None

    async def menus(self, state: State) -> Menus:
        """Now and then tells Redis which arms are still on offer, so that they are not cleared."""
        due = time.monotonic() > self._menus_since + state.config.forget_arms_after_s / 8
        if due or len(self._menus.offered) > MAX_CACHED_ARMS:
            await mark_offered(self._link, state, self._menus.offered)
            self._menus, self._menus_since = Menus(state.config), time.monotonic()
        return self._menus

    async def recommender(self, state: State, model: str) -> Recommender:
        digest = await model_field(self._link, model, "digest")
        if self._recommender is None or self._recommender.digest != digest.decode():
            file = await model_field(self._link, model, "file")
            self._recommender = await asyncio.to_thread(Recommender, state.config, file)
        if self._recommender.catalogue:
            await keep_catalogue(self._link, state, self._recommender.catalogue)
        return self._recommender

    async def predictor(self, state: State) -> Predictor:
        if self._predictor and self._predictor_revision >= state.model_revision:
            self._predictor_current_at = time.monotonic()
            return self._predictor
        if self._solving is None or self._solving.done():
            self._solving = asyncio.create_task(self._solve(state))
            # If nobody waits for it, its failure shows in the request that tries next.
            self._solving.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self._predictor and time.monotonic() < self._predictor_current_at + _MAX_MODEL_AGE_S:
            return self._predictor
        return await self._solving

    async def _solve(self, state: State) -> Predictor:
        asked_at = time.monotonic()
        await self._linear.update(self._link)
        predictor = await asyncio.to_thread(self._linear.model.predictor, state.config.reward_range)
        self._predictor, self._predictor_revision = predictor, self._linear.revision
        self._predictor_current_at = asked_at
        return predictor


class Snapshots:
    """Refreshes on demand, once for all the requests that are waiting."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._latest: dict[str, Snapshot] = {}
        self._configured: dict[str, _Configured] = {}
        self._next_turn = 0.0
        self._refreshing: dict[str, asyncio.Task[Snapshot]] = {}

    def recent(self, name: str) -> Snapshot | None:
        snapshot = self._latest.get(name)
        return snapshot if snapshot and time.monotonic() < snapshot.expires_at else None

    async def refresh(self, name: str) -> Snapshot:
        if name not in self._refreshing:
            self._refreshing[name] = asyncio.create_task(self._refresh(name))
        return await self._refreshing[name]

    async def _refresh(self, name: str) -> Snapshot:
        try:
            self._latest[name] = await self._read(name)
            return self._latest[name]
        except UnknownExperimentError:
            self._latest.pop(name, None)
            self._configured.pop(name, None)
            raise
        finally:
            del self._refreshing[name]

    async def _read(self, name: str) -> Snapshot:
        earlier, asked_at = self._latest.get(name), time.monotonic()
        state = await read_state(self._link, name, earlier.state if earlier else None)
        configured = self._configured.get(name)
        if configured is None or configured.changed_at_us != state.changed_at_us:
            configured = self._configured[name] = _Configured(self._link, state)
        snapshot = Snapshot(state, asked_at, await configured.menus(state))
        if isinstance(policy := state.config.policy, ContextualPolicy):
            snapshot.scorer = Scorer(policy, await configured.predictor(state), state.config.floor)
        elif isinstance(policy, ModelPolicy):
            snapshot.scorer = await configured.recommender(state, policy.name)
        else:
            turn = max(self._next_turn, asked_at) + _REFRESH_SPACING_S
            self._next_turn = min(turn, asked_at + _MAX_SPACED_AGE_S)
            snapshot.expires_at = max(snapshot.expires_at, self._next_turn)
        return snapshot
