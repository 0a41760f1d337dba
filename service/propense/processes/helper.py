"""A worker's further processes: one for its large requests, and one for each set of large models.

A thread would not do: parsing one large body holds the interpreter's lock from start to end.
Jobs and results are pickled, over a pair of sockets that only these two processes have.
"""

import asyncio
import logging
import os
import pickle
import socket
import subprocess
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from propense.domain import limits
from propense.domain.errors import RequestError, UnavailableError
from propense.processes.child import spawn

logger = logging.getLogger(__name__)

_LARGE_JOBS_AT_ONCE = 4  # Each may take hundreds of megabytes.
_PATIENCE_S = 120
_IDLE_S = 600  # after which the process for some models is ended, which frees them


class Helpers:
    """Hands each job to the helper for its models. Large requests have none."""

    def __init__(self, settings: Mapping[str, object]) -> None:
        self._settings = settings
        # Where they share a core, the worker comes before large requests.
        self._by_models: dict[tuple[str, ...], _Helper] = {
            (): _Helper(settings, _LARGE_JOBS_AT_ONCE, niceness=10)
        }

    async def do(self, job: object, models: tuple[str, ...]) -> Any:
        """The job's result. Raises its RequestError."""
        if models not in self._by_models:
            self._by_models[models] = _Helper(self._settings, limits.IN_FLIGHT, niceness=0)
            self._end_when_idle(models)
        return await self._by_models[models].do(job)

    def _end_when_idle(self, models: tuple[str, ...]) -> None:
        if time.monotonic() > self._by_models[models].used_at + _IDLE_S:
            self._by_models.pop(models).end()
        else:
            asyncio.get_running_loop().call_later(_IDLE_S / 2, self._end_when_idle, models)


class _Helper:
    """Sends jobs to one process. It starts that for the first job, and again if it has died."""

    def __init__(self, settings: Mapping[str, object], at_once: int, niceness: int) -> None:
        self._settings, self._niceness, self.used_at = settings, niceness, time.monotonic()
        self._turns, self._starting = asyncio.Semaphore(at_once), asyncio.Lock()
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._listening: asyncio.Task[None] | None = None

    async def do(self, job: object) -> Any:
        self.used_at = time.monotonic()
        async with self._turns:
            async with self._starting:
                if self._listening is None or self._listening.done():
                    await self._start()
            number, result = next(self._numbers), asyncio.get_running_loop().create_future()
            self._waiting[number] = result
            _send(self._writer, number, job)
            listening = self._listening
            try:
                return await asyncio.wait_for(result, _PATIENCE_S)
            except TimeoutError:
                assert listening is not None
                listening.cancel()  # which ends the process, so that the next job gets another
                raise UnavailableError(
                    "the process for large requests or models did not answer"
                ) from None

    def end(self) -> None:
        if self._listening:
            self._listening.cancel()

    async def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            settings = {**self._settings, "jobs_fd": theirs.fileno()}
            process = spawn("worker", settings, pass_fds=[theirs.fileno()])
        os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + self._niceness)
        reader, self._writer = await asyncio.open_connection(sock=ours)
        self._listening = asyncio.create_task(self._listen(reader, process))

    async def _listen(
        self, reader: asyncio.StreamReader, process: "subprocess.Popen[bytes]"
    ) -> None:
        try:
            while message := await _receive(reader):
                number, outcome = message
                if not (result := self._waiting.pop(number)).cancelled():
                    is_error = isinstance(outcome, Exception)
                    (result.set_exception if is_error else result.set_result)(outcome)
        finally:
            self._writer.close()
            process.kill()
            # Waiting for a large process to be freed would hold up the worker.
            threading.Thread(target=process.communicate, daemon=True).start()
            while self._waiting:
                if not (result := self._waiting.popitem()[1]).cancelled():
                    result.set_exception(
                        UnavailableError("the process for large requests or models died")
                    )


async def do_jobs(jobs_fd: int, do: Callable[[Any], Awaitable[Any]]) -> None:
    """The helper's side, which lasts as long as its worker."""

    async def answer(number: int, job: Any) -> None:
        try:
            _send(writer, number, await do(job))
        except RequestError as error:
            _send(writer, number, error)
        except Exception:
            logger.exception("a large request failed")
            _send(writer, number, RuntimeError("a large request failed in the helper"))

    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=jobs_fd))
    async with asyncio.TaskGroup() as jobs:
        while message := await _receive(reader):
            jobs.create_task(answer(*message))


def _send(writer: asyncio.StreamWriter, number: int, content: object) -> None:
    packed = pickle.dumps((number, content), pickle.HIGHEST_PROTOCOL)
    if not writer.is_closing():
        writer.write(len(packed).to_bytes(8) + packed)


async def _receive(reader: asyncio.StreamReader) -> tuple[int, Any] | None:
    """The next message's number and content, or None once the other process has gone."""
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        size = int.from_bytes(await reader.readexactly(8))
        message: tuple[int, Any] = pickle.loads(await reader.readexactly(size))
        return message
    return None
