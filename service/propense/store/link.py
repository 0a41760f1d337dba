"""The one I/O boundary to Redis: pipelined commands, retried until a deadline.

Every command that Propense sends is idempotent, so one whose reply was lost is sent again.
"""

import asyncio
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, Self

from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from propense.errors import SetupError, StoreUnavailableError

DEADLINE_S = 2.0
_RETRY_PAUSE_S = 0.05

Argument = str | bytes | int | float
Command = tuple[Argument, ...]

_SOURCES: dict[Argument, str] = {}


class Script:
    """A file of store/scripts, with common.lua placed after its first line."""

    def __init__(self, name: str) -> None:
        folder = files("propense.store") / "scripts"
        shebang, body = (folder / f"{name}.lua").read_text("utf-8").split("\n", 1)
        source = "\n".join([shebang, (folder / "common.lua").read_text("utf-8"), body])
        self._sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
        _SOURCES[self._sha] = source

    def __call__(self, keys: Sequence[str], *arguments: Argument) -> Command:
        return ("EVALSHA", self._sha, len(keys), *keys, *arguments)


class Link:
    def __init__(self, url: str) -> None:
        try:
            self._redis: Redis = Redis.from_url(
                url,
                protocol=2,
                legacy_responses=True,
                retry=Retry(NoBackoff(), 0),
                socket_timeout=None,
                max_connections=256,
            )
        except ValueError as error:
            raise SetupError(f"--redis-url: {error}") from None

    async def one(self, command: Command, within_s: float = DEADLINE_S) -> Any:
        return (await self.all([command], within_s))[0]

    async def all(self, commands: Sequence[Command], within_s: float = DEADLINE_S) -> list[Any]:
        """The commands' replies. Raises StoreUnavailableError if any has none."""
        replies = await self.each(commands, asyncio.get_running_loop().time() + within_s)
        for reply in replies:
            if isinstance(reply, StoreUnavailableError):
                raise reply
        return replies

    async def each(self, commands: Sequence[Command], deadline: float) -> list[Any]:
        """For each command its reply, or a StoreUnavailableError, by the loop's time `deadline`."""
        replies: list[Any] = [None] * len(commands)
        waiting = dict(enumerate(commands))
        cause = "Redis did not answer in time"
        try:
            async with asyncio.timeout_at(deadline):
                while waiting:
                    try:
                        await self._attempt(waiting, replies)
                    except (exceptions.RedisError, OSError) as error:
                        cause = f"Redis is not available ({error})"
                        await asyncio.sleep(_RETRY_PAUSE_S)
        except TimeoutError:
            for index in waiting:
                replies[index] = StoreUnavailableError(cause)
        return replies

    async def _attempt(self, waiting: dict[int, Command], replies: list[Any]) -> None:
        """Send `waiting`, and leave in it only what must be sent again."""
        pipeline = self._redis.pipeline(transaction=False)
        for command in waiting.values():
            pipeline.execute_command(*command)
        answers = await pipeline.execute(raise_on_error=False)
        for index, answer in zip(list(waiting), answers, strict=True):
            command = waiting.pop(index)
            if isinstance(answer, exceptions.NoScriptError):
                waiting[index] = ("EVAL", _SOURCES[command[1]], *command[2:])
            elif isinstance(answer, Exception):
                replies[index] = StoreUnavailableError(f"Redis refused: {answer}")
            else:
                replies[index] = answer

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._redis.aclose()
