"""Keeps a worker's snapshots fresh."""

import asyncio
import time

from propense.domain.errors import UnknownExperimentError
from propense.serving.lineup import Lineup
from propense.serving.menus import MAX_CACHED_ARMS
from propense.serving.snapshot import Snapshot
from propense.store.absent import mark_offered
from propense.store.experiments import State, read_state
from propense.store.linear import LinearCopy
from propense.store.link import Link
from propense.store.models import keep_catalogue, model_field
from propense_policies.state.linear.predictor import Predictor

_MAX_AGE_S = 0.1
# With many experiments busy at once, refreshes of counting policies are spaced out instead, so
# that they take about a tenth of the worker's time. Each snapshot then serves few decisions.
_REFRESH_SPACING_S = 0.004
_MAX_SPACED_AGE_S = 3.0
# A newer linear model is solved in the background, unless the one in use is older than this.
_MAX_MODEL_AGE_S = 0.35


async def _load_lineup(link: Link, state: State) -> Lineup:
    files = {name: await model_field(link, name, "file") for name in state.config.model_names}
    if not files:
        return Lineup(state.config, files)
    return await asyncio.to_thread(Lineup, state.config, files)


class _Configured:
    """What outlasts a snapshot, for as long as the configuration and its models stand."""

    def __init__(self, link: Link, state: State, lineup: Lineup) -> None:
        self._link = link
        self._changed_at_us = state.changed_at_us
        self.lineup = lineup
        self._menus, self._menus_since = lineup.new_menus(), time.monotonic()
        self._linear = LinearCopy(state.name) if state.config.is_contextual else None
        self._predictor: Predictor | None = None
        self._predictor_revision = -1
        self._predictor_current_at = 0.0
        self._solving: asyncio.Task[Predictor] | None = None

    async def stands(self, state: State) -> bool:
        if state.changed_at_us != self._changed_at_us:
            return False
        for name, digest in self.lineup.digests.items():
            if await model_field(self._link, name, "digest") != digest.encode():
                return False
        return True

    async def snapshot(self, state: State) -> Snapshot:
        # Now and then, tell Redis which arms are still on offer, so that they are not cleared.
        due = time.monotonic() > self._menus_since + state.config.forget_arms_after_s / 8
        if due or len(self._menus.offered) > MAX_CACHED_ARMS:
            await mark_offered(self._link, state, self._menus.offered)
            self._menus, self._menus_since = self.lineup.new_menus(), time.monotonic()
        if self.lineup.listing:
            await keep_catalogue(self._link, state, self.lineup.listing.catalogue)
        predictor = await self._current_predictor(state, self._linear) if self._linear else None
        return Snapshot(state, self.lineup, self._menus, predictor)

    async def _current_predictor(self, state: State, linear: LinearCopy) -> Predictor:
        if self._predictor and self._predictor_revision >= state.model_revision:
            self._predictor_current_at = time.monotonic()
            return self._predictor
        if self._solving is None or self._solving.done():
            self._solving = asyncio.create_task(self._solve(state, linear))
            # If nobody waits for it, its failure shows in the request that tries next.
            self._solving.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self._predictor and time.monotonic() < self._predictor_current_at + _MAX_MODEL_AGE_S:
            return self._predictor
        return await self._solving

    async def _solve(self, state: State, linear: LinearCopy) -> Predictor:
        asked_at = time.monotonic()
        await linear.update(self._link)
        predictor = await asyncio.to_thread(linear.model.predictor, state.config.reward_range)
        self._predictor, self._predictor_revision = predictor, linear.revision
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

    async def lineup(self, state: State) -> Lineup:
        return (await self._configured_for(state)).lineup

    async def _configured_for(self, state: State) -> _Configured:
        configured = self._configured.get(state.name)
        if configured is None or not await configured.stands(state):
            lineup = await _load_lineup(self._link, state)
            configured = self._configured[state.name] = _Configured(self._link, state, lineup)
        return configured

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
        snapshot = await (await self._configured_for(state)).snapshot(state)
        snapshot.expires_at = asked_at + _MAX_AGE_S
        if snapshot.only_counts:
            turn = max(self._next_turn, asked_at) + _REFRESH_SPACING_S
            self._next_turn = min(turn, asked_at + _MAX_SPACED_AGE_S)
            snapshot.expires_at = max(snapshot.expires_at, self._next_turn)
        return snapshot
