"""Visitors who retry as a careful client would, and write down what they are told."""

import asyncio
import json
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import count
from random import Random
from typing import Any

import uvloop

from harness.drills.ledger import Ledger, Place
from harness.light_http import Connection

_REWARDS = (0.25, 0.5, 1.0)
_HANG_UP_SHARE = 0.001
_BATCH = 1000
# The archivers' --move-after, and the share of visits that go on only once they have been moved.
MOVE_AFTER_S, _SLOW_SHARE = 0.5, 0.02


class Visitor:
    def __init__(self, number: int, urls: Sequence[str], ledger: Ledger, window_s: float) -> None:
        self._number, self._urls, self._ledger, self._window_s = number, urls, ledger, window_s
        self._random = Random(number)
        self._connection: Connection | None = None

    async def visit_until(
        self, stop: threading.Event, experiments: Mapping[str, dict], sends_batches: bool
    ) -> None:
        for visit in count():
            if stop.is_set():
                return
            name = self._random.choice(list(experiments))
            body = {"experiment": name, "context": {"age": self._number}}
            body["key"] = f"{self._number}-{visit}" if visit % 2 else None
            if "reward_events" in experiments[name]:
                await self._shop(body, f"{self._number}-{visit}")
                continue
            if "sticky_s" in experiments[name]:
                await self._visit_page(body)
                continue
            if sends_batches and experiments[name]["policy"]["type"] != "auto":
                await self._send_batch(body | {"key": None})
                continue
            [place] = await self._choose(body)
            if self._random.random() < 0.5:
                await self._reward_once(place)

    async def _send_batch(self, body: dict[str, Any]) -> None:
        """A decision that fails within a batch is not sent again, and stays in doubt."""
        ledger = self._ledger
        _, reply, retries = await self._until_answered(
            b"/choose/batch", {"requests": [body] * _BATCH}
        )
        told = [one for one in reply["results"] if "error" not in one]
        ledger.doubtful_decisions += (retries + 1) * _BATCH - len(told)
        ledger.decisions |= {(d["decision_id"], None): (d["arm"], d["propensity"]) for d in told}
        ledger.operations["decisions in batches"] += len(told)
        rewards = [
            {"decision_id": one["decision_id"], "reward": self._random.choice(_REWARDS)}
            for one in told[::2]
        ]
        await asyncio.sleep(self._random.choice((0, 3 * MOVE_AFTER_S)))
        while rewards:
            _, reply, _ = await self._until_answered(b"/reward/batch", {"requests": rewards})
            sent_now, rewards = rewards, []
            for sent, result in zip(sent_now, reply["results"], strict=True):
                if "error" not in result:
                    ledger.rewards[sent["decision_id"], None] += sent["reward"]
                    ledger.operations["rewards in batches"] += 1
                elif (status := result["error"]["status"]) == 503:
                    rewards.append(sent)
                else:
                    ledger.doubtful_rewards[sent["decision_id"], None] = sent["reward"]
                    ledger.wrong_replies["writes refused though they were in time"] += status != 410
                    ledger.too_late += status == 410

    async def _visit_page(self, body: dict[str, Any]) -> None:
        # Visitors who come at about the same time share a unit, and so race for its first draw.
        unit, deferred = f"u{self._ledger.acknowledged // 25}", self._random.random() < 0.5
        places = await self._choose(body | {"slots": 2, "unit": unit, "deferred": deferred})
        steps = [partial(self._add_rewards, self._random.choice(places))]
        if deferred:
            self._ledger.activated[places[0][0]] = False
            steps += [partial(self._activate, places[0][0])] * (self._random.random() < 0.7)
        for step in self._random.sample(steps, len(steps)):
            await step()

    async def _shop(self, body: dict[str, Any], person: str) -> None:
        started, user, visitor = time.monotonic(), f"user-{person}", f"anon-{person}"
        [place] = await self._choose(body | {"unit": visitor, "key": person})
        bought = {"unit": user, "value": 1.0, "time": datetime.now(UTC).isoformat()}
        refunded = bought | {"value": 0.25, "time": datetime.now(UTC).isoformat()}
        steps = [
            partial(self._send_event, bought | {"name": "purchase", "id": f"order-{person}"}),
            partial(self._send_event, refunded | {"name": "refund", "id": f"refund-{person}"}),
            partial(self._write, b"/units/merge", {"unit": user, "also": visitor}),
        ]
        for step in self._random.sample(steps, len(steps)) + steps[:1]:
            await step()
        self._ledger.operations["merges"] += 1
        self._ledger.rewards[place] += 0.75
        if time.monotonic() > started + self._window_s - 0.5:
            self._ledger.unsure.add(place)

    async def _send_event(self, event: dict[str, Any]) -> None:
        ledger, result = self._ledger, {}
        while "status" not in result:
            [result] = (await self._until_answered(b"/events", {"events": [event]}))[1]["results"]
            assert "status" in result or result["error"]["status"] == 503, result
            await asyncio.sleep(0.05 * ("error" in result))
        is_again = event["id"] in ledger.events
        ledger.wrong_replies["events recorded twice"] += is_again and result["status"] == "recorded"
        ledger.operations[event["name"]] += not is_again
        ledger.events.add(event["id"])

    async def _choose(self, body: dict[str, Any]) -> list[Place]:
        started, key = time.monotonic(), body["key"]
        status, reply, retries = await self._until_answered(b"/choose", body)
        assert status == 200, reply
        if key and (took_s := time.monotonic() - started) > self._window_s:
            self._ledger.outlasted_keys[key] = took_s
        if not key or key in self._ledger.outlasted_keys:
            self._ledger.doubtful_decisions += retries
        self._ledger.operations["repeats" if "source" in reply else "decisions"] += 1
        told = {
            (reply["decision_id"], slot.get("id")): (slot["arm"], slot["propensity"])
            for slot in reply.get("slots", [reply])
        }
        self._ledger.decisions |= told
        if self._random.random() < _SLOW_SHARE:
            await asyncio.sleep(min(self._random.uniform(1, 5) * MOVE_AFTER_S, self._window_s / 2))
        return list(told)

    async def _activate(self, decision_id: str) -> None:
        acknowledged, retries = await self._write(b"/activate", {"decision_id": decision_id})
        self._ledger.activated[decision_id] = acknowledged or (None if retries else False)
        self._ledger.operations["activations"] += acknowledged

    async def _reward_once(self, place: Place) -> None:
        if await self._reward(place, {}) and self._random.random() < 0.05:
            await self._repeat(place, {})

    async def _add_rewards(self, place: Place) -> None:
        for number in range(self._random.randrange(4)):
            details = {"slot": place[1], "reward_id": f"order-{number}"}
            if not await self._reward(place, details, refund=number == 2):
                return
            if self._random.random() < 0.3:
                await self._repeat(place, details)

    async def _reward(self, place: Place, details: dict[str, Any], refund: bool = False) -> bool:
        value = self._random.choice(_REWARDS) * (-1 if refund else 1)
        body = {"decision_id": place[0], "reward": value, **details}
        acknowledged, retries = await self._write(b"/reward", body)
        if acknowledged:
            self._ledger.rewards[place] += value
            self._ledger.operations["rewards"] += 1
        elif retries:
            self._ledger.doubtful_rewards[place] = value
        return acknowledged

    async def _repeat(self, place: Place, details: dict[str, Any]) -> None:
        body = {"decision_id": place[0], "reward": 0.75, **details}
        _, reply, _ = await self._until_answered(b"/reward", body)
        self._ledger.wrong_replies["rewards recorded twice"] += reply.get("status") == "recorded"

    async def _write(self, path: bytes, body: dict[str, Any]) -> tuple[bool, int]:
        """Whether a reward or an activation was acknowledged, and after how many retries."""
        status, reply, retries = await self._until_answered(path, body)
        wrong = self._ledger.wrong_replies
        wrong["writes refused though they were in time"] += status not in (200, 410)
        wrong["false duplicates"] += reply.get("status") == "duplicate" and not retries
        self._ledger.too_late += status == 410
        return status == 200, retries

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
def visitors(
    urls: Sequence[str],
    experiments: Mapping[str, dict],
    window_s: float,
    batch_senders: int = 0,
    at_once: int = 128,
) -> Iterator[Ledger]:
    """They run in a thread until the block ends. `window_s` is the least that a key lasts."""
    ledger, stop = Ledger(), threading.Event()

    async def crowd() -> None:
        everyone = [Visitor(number, urls, ledger, window_s) for number in range(at_once)]
        visits = (
            one.visit_until(stop, experiments, n < batch_senders) for n, one in enumerate(everyone)
        )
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
