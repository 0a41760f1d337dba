"""A serving worker, on the socket that the supervisor bound. Also each of its helpers."""

import asyncio
import gc
import socket
from typing import Any

# The policies load these when first used, which no request should wait for.
import scipy.sparse
import scipy.special  # noqa: F401
import uvloop

from propense.api.access import Access
from propense.api.app import create_app
from propense.domain.units import Pseudonyms
from propense.http.exchange import Site
from propense.http.server import serve_until
from propense.processes.child import settings_from_supervisor, stop_event
from propense.processes.helper import Helpers, do_jobs
from propense.processes.keys import KeysInForce, KeySources
from propense.serving.people import People
from propense.store.redis.link import Link
from propense.store.redis.replicas import WaitReplicas


async def serve_on(listener_fd: int, site: Site, *timeouts_s: float) -> None:
    # Requests make almost no cycles, and a collection that walks every module is a stall.
    gc.freeze()
    gc.set_threshold(20_000)
    await serve_until(stop_event(), socket.socket(fileno=listener_fd), site, *timeouts_s)


async def work(
    redis_url: str,
    wait_replicas: WaitReplicas,
    listener_fd: int,
    keys: dict[str, Any],
    access: dict[str, Any],
    keep_alive_s: int,
    request_timeout_s: float,
    pseudonyms: dict[str, Any],
    retain_days: int | None,
    helpers: Helpers | None,
    jobs_fd: int | None = None,
) -> None:
    in_force = KeysInForce(sources := KeySources(**keys))
    following = asyncio.create_task(in_force.follow_file())
    async with Link(redis_url, wait_replicas) as link:
        gate = Access(in_force.keyring if sources else None, **access)
        people = People(link, Pseudonyms(**pseudonyms), retain_days)
        app = create_app(link, gate, people, helpers.do if helpers else None)
        if jobs_fd is None:
            await serve_on(listener_fd, app.site, keep_alive_s, request_timeout_s)
        else:
            await do_jobs(jobs_fd, app.do)
    following.cancel()


if __name__ == "__main__":
    settings = settings_from_supervisor()
    uvloop.run(work(**settings, helpers=None if "jobs_fd" in settings else Helpers(settings)))
