"""Latency at a fixed rate, counted from when each request should have been sent.

A client that waits for a reply before it sends again hides the very stalls that it should measure.
"""

import asyncio
import json
import tempfile
import time
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer
import uvloop

from harness.light_http import Connection
from loadtest.baselines import ARMS
from loadtest.rig import Rig

_CONNECTIONS = 256
_BARE = ({"experiment": "headline"},)


async def at_fixed_rate(
    url: str, rate: int, seconds: float, reward_every: int = 0, bodies: Sequence[object] = _BARE
) -> np.ndarray:
    """The latencies of /choose in milliseconds. Rewards come on top of the rate."""
    due: asyncio.Queue[tuple[int, float] | None] = asyncio.Queue()
    latencies, encoded = array("d"), [json.dumps(body).encode() for body in bodies]

    async def send() -> None:
        connection = await Connection.to(url)
        while turn := await due.get():
            status, body = await connection.post(b"/choose", encoded[turn[0] % len(encoded)])
            latencies.append(1000 * (time.perf_counter() - turn[1]))
            if status == 200 and reward_every and turn[0] % reward_every == 0:
                reward = {"decision_id": json.loads(body)["decision_id"]}
                status, body = await connection.post(b"/reward", reward)
            if status != 200:
                raise SystemExit(f"a request failed with {status}: {body.decode()}")
        connection.close()

    async with asyncio.TaskGroup() as senders:
        for _ in range(_CONNECTIONS):
            senders.create_task(send())
        start = time.perf_counter() + 0.5
        for number in range(round(rate * seconds)):
            # Timers tick in milliseconds, and a request that went early would look quick.
            while (wait := start + number / rate - time.perf_counter()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(max(wait, 0.001))
            due.put_nowait((number, start + number / rate))
        for _ in range(_CONNECTIONS):
            due.put_nowait(None)
    return np.array(latencies)


def percentiles(latencies: np.ndarray) -> str:
    return " | ".join(f"{value:,.1f}" for value in np.percentile(latencies, [50, 99, 99.9]))


def main(rates: str = "1000,4000,8000", seconds: int = 10) -> None:
    print("| Requests/s | Case | p50 ms | p99 ms | p99.9 ms |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder), seconds)
        for rate in map(int, rates.split(",")):
            with rig.baseline("empty_fastapi") as url:
                latencies = uvloop.run(at_fixed_rate(url, rate, seconds))
            print(f"| {rate:,} | empty FastAPI | {percentiles(latencies)} |", flush=True)
            with rig.propense() as service:
                service.put("headline", arms=ARMS)
                latencies = uvloop.run(at_fixed_rate(service.url, rate, seconds))
            print(f"| {rate:,} | Propense | {percentiles(latencies)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
