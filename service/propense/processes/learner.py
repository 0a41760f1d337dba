"""The learner, as a child of `propense serve`."""

import asyncio
import os

from propense.jobs.learner import learn_until
from propense.processes.child import settings_from_supervisor, stop_event
from propense.store.redis.link import Link
from propense.store.redis.replicas import WaitReplicas


async def learn(
    redis_url: str, wait_replicas: WaitReplicas, retain_days: int | None, is_private: bool
) -> None:
    stop = stop_event()
    async with Link(redis_url, wait_replicas) as link:
        await learn_until(stop, link, retain_days, is_private)


if __name__ == "__main__":
    os.nice(5)  # Where they share a core, requests and Redis come first.
    asyncio.run(learn(**settings_from_supervisor()))
