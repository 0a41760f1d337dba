"""Accepts connections on a socket until it is told to stop."""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from email.utils import formatdate
from typing import Any

from propense.domain.limits import BACKLOG, KEEP_ALIVE_S, REQUEST_TIMEOUT_S
from propense.http.connection import HttpConnection, Shared
from propense.http.exchange import Site

_STARTS_PER_TURN = 16
_TICK_S = 0.2
_FINISH_WITHIN_S = 10


class _Starter:
    """Starts a few requests in each turn of the loop, so that Redis works while more are read."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[Coroutine[Any, Any, None]] = deque()

    def start(self, answering: Coroutine[Any, Any, None]) -> None:
        if not self._waiting:
            self._loop.call_soon(self._start_some)
        self._waiting.append(answering)

    def _start_some(self) -> None:
        for _ in range(min(len(self._waiting), _STARTS_PER_TURN)):
            self._loop.create_task(self._waiting.popleft())
        if self._waiting:
            self._loop.call_soon(self._start_some)


async def serve_until(
    stop: asyncio.Event,
    listener: socket.socket,
    site: Site,
    keep_alive_s: float = KEEP_ALIVE_S,
    request_timeout_s: float = REQUEST_TIMEOUT_S,
) -> None:
    """Once `stop` is set, requests that are under way get some seconds to finish."""
    shared, loop = (
        Shared(site, keep_alive_s, request_timeout_s, _Starter().start),
        asyncio.get_running_loop(),
    )
    server = await loop.create_server(
        lambda: HttpConnection(shared), sock=listener, backlog=BACKLOG
    )
    while not stop.is_set():
        shared.date_line = b"date: %b\r\n" % formatdate(usegmt=True).encode()
        shared.known_heads.clear()  # A key may have been withdrawn.
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), _TICK_S)
    server.close()
    for connection in list(shared.connections):
        connection.finish()
    give_up = time.monotonic() + _FINISH_WITHIN_S
    while shared.connections and time.monotonic() < give_up:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
