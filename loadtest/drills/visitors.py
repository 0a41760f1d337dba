"""Visitors who retry as a careful client would, and write down what they are told."""

import asyncio
import json
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from random import Random
from typing import Any

import uvloop

from loadtest.drills.ledger import Ledger
from loadtest.light_http import Connection

_REWARDS = (0.25, 0.5, 1.0)
_HANG_UP_SHARE = 0.001


class Visitor:
    def __init__(self, number: int, urls: Sequence[str], ledger: Ledger, window_s: float) -> None:
        self._number, self._urls, self._ledger, self._window_s = number, urls, ledger, window_s
        self._random = Random(number)
        self._connection: Connection | None = None

    async def visit_until(self, stop: threading.Event, experiments: Sequence[str]) -> None:
        for visit in count():
            if stop.is_set():
                return
            key = f"{self._number}-{visit}" if visit % 2 else None
            decision_id = await self._choose(self._random.choice(experiments), key)
            if self._random.random() < 0.5:
                await self._reward(decision_id)

    async def _choose(self, experiment: str, key: str | None) -> str:
        body = {"experiment": experiment, "key": key, "context": {"age": self._number}}
        started = time.monotonic()
        status, reply, retries = await self._until_answered(b"/choose", body)
        assert status == 200, reply
        if key and time.monotonic() > started + self._window_s:
            self._ledger.outlasted_keys.add(key)
        if not key or key in self._ledger.outlasted_keys:
            self._ledger.doubtful_decisions += retries
        self._ledger.decisions[reply["decision_id"]] = reply["arm"], reply["propensity"]
        return reply["decision_id"]

    async def _reward(self, decision_id: str) -> None:
        ledger, value = self._ledger, self._random.choice(_REWARDS)
        body = {"decision_id": decision_id, "reward": value}
        status, reply, retries = await self._until_answered(b"/reward", body)
        if status != 200:
            ledger.wrong_replies["rewards for an unknown decision"] += status != 410
            ledger.doubtful_rewards |= {decision_id: value} if retries else {}
            return
        ledger.rewards[decision_id] = value
        ledger.wrong_replies["false duplicates"] += reply["status"] == "duplicate" and not retries
        if self._random.random() < 0.05:
            _, reply, _ = await self._until_answered(b"/reward", body | {"reward": 0.75})
            ledger.wrong_replies["rewards recorded twice"] += reply.get("status") == "recorded"

    async def _until_answered(self, path: bytes, body: object) -> tuple[int, Any, int]:
        retries = 0
        while True:
            try:
                if self._connection is None:
                    self._connection = await Connection.to(self._random.choice(self._urls))
                reply = self._connection.post(path, body)
                if self._random.random() < _HANG_UP_SHARE:
                    self._connection.close()
                status, content = await reply
                if status != 503:
                    return status, json.loads(content), retries
            except ConnectionError:
                self._connection = None
            retries += 1
            self._ledger.retries += 1
            await asyncio.sleep(0.05)


@contextmanager
def visitors(urls: Sequence[str], experiments: Sequence[str], window_s: float) -> Iterator[Ledger]:
    """They run in a thread until the block ends."""
    ledger, stop = Ledger(), threading.Event()

    async def crowd() -> None:
        everyone = [Visitor(number, urls, ledger, window_s) for number in range(128)]
        visits = (visitor.visit_until(stop, experiments) for visitor in everyone)
        for failure in filter(None, await asyncio.gather(*visits, return_exceptions=True)):
            ledger.wrong_replies[repr(failure)[:200]] += 1

    thread = threading.Thread(target=uvloop.run, args=[crowd()], daemon=True)
    thread.start()
    try:
        yield ledger
    finally:
        stop.set()
        thread.join(60)
    assert not thread.is_alive(), "the service did not come back"
