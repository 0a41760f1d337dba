"""The one I/O boundary to Redis: pipelined commands, retried until a deadline.

Every command that Propense sends is idempotent, so one whose reply was lost is sent again.
"""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Self

import hiredis
from redis import exceptions

from propense.domain.errors import StoreUnavailableError
from propense.store.topology import Topology, hash_tag

DEADLINE_S = 2.0
_RETRY_PAUSE_S = 0.05
_REPLICA_WAIT_MS = 1000
# A slot is moving, or a failover is under way.
_PASSING = (exceptions.TryAgainError, exceptions.ClusterDownError, exceptions.ReadOnlyError)

Argument = str | bytes | int | float
Command = tuple[Argument, ...]

_SOURCES: dict[Argument, str] = {}
_pack: Callable[[Any], bytes] = hiredis.pack_command


def lua(name: str) -> str:
    """The text of a file of store/scripts."""
    return (files("propense.store") / "scripts" / f"{name}.lua").read_text("utf-8")


class Script:
    """A file of store/scripts. common.lua and any `preludes` are placed after its first line."""

    def __init__(self, name: str, *preludes: str) -> None:
        shebang, body = lua(name).split("\n", 1)
        source = "\n".join([shebang, lua("common"), *preludes, body])
        self._sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
        _SOURCES[self._sha] = source

    def __call__(self, keys: Sequence[str], *arguments: Argument) -> Command:
        return ("EVALSHA", self._sha, len(keys), *keys, *arguments)


@dataclass(slots=True)
class _Call:
    command: Command
    key: str
    done: bool = False
    reply: Any = None
    asking: str | None = None  # the node that is importing its slot
    trouble: str = "Redis did not answer in time"


class Link:
    """With `wait_replicas`, a durable command succeeds only once that many replicas have it."""

    def __init__(self, url: str, wait_replicas: int = 0) -> None:
        self.topology = Topology(url)
        self._wait_replicas = wait_replicas

    async def one(
        self, command: Command, within_s: float = DEADLINE_S, durable: bool = False
    ) -> Any:
        return (await self.all([command], within_s, durable))[0]

    async def all(
        self, commands: Sequence[Command], within_s: float = DEADLINE_S, durable: bool = False
    ) -> list[Any]:
        """The commands' replies. Raises StoreUnavailableError if any has none."""
        replies = await self.each(commands, within_s, durable)
        for reply in replies:
            if isinstance(reply, StoreUnavailableError):
                raise reply
        return replies

    async def each(
        self, commands: Sequence[Command], within_s: float = DEADLINE_S, durable: bool = False
    ) -> list[Any]:
        """For each command its reply, or a StoreUnavailableError."""
        calls = [_Call(c, str(c[3] if c[0] == "EVALSHA" else c[1])) for c in commands]
        try:
            async with asyncio.timeout(within_s):
                waiting, attempts = calls, 0
                while waiting:
                    # A second attempt usually follows a redirection, and needs no pause.
                    if (attempts := attempts + 1) > 2:
                        await asyncio.sleep(_RETRY_PAUSE_S)
                    await self._attempt(waiting, durable and self._wait_replicas > 0)
                    waiting = [call for call in waiting if not call.done]
        except TimeoutError:
            self.topology.doubt()
        return [call.reply if call.done else StoreUnavailableError(call.trouble) for call in calls]

    def lane_of(self, key: str) -> str:
        """Keys in different lanes are on different servers, and need not wait for each other."""
        return self.topology.address_of(key)

    async def on_each_primary(self, command: Command) -> dict[str, Any]:
        """For a command that has no key. Call after any other, which finds the primaries."""
        replies = {}
        for address in self.topology.primaries():
            try:
                async with asyncio.timeout(DEADLINE_S):
                    [replies[address]] = await self._exchange(address, [command])
            except (exceptions.RedisError, OSError) as error:
                raise StoreUnavailableError(
                    f"Redis at {address} is not available ({error})"
                ) from None
        return replies

    async def _attempt(self, calls: list[_Call], wait: bool) -> None:
        try:
            await self.topology.ensure_current()
        except (exceptions.RedisError, OSError) as error:
            self._failed(calls, error)
            return
        by_address = defaultdict(list)
        for call in calls:
            by_address[call.asking or self.topology.address_of(call.key)].append(call)
        sends = [self._send(address, some, wait) for address, some in by_address.items()]
        await (sends[0] if len(sends) == 1 else asyncio.gather(*sends))

    async def _send(self, address: str, calls: list[_Call], wait: bool) -> None:
        commands: list[Command] = []
        positions = []
        for call in calls:
            commands += [("ASKING",), call.command] if call.asking else [call.command]
            positions.append(len(commands) - 1)
        if wait:
            # WAIT covers this connection's writes, and a resent command may have written nothing.
            fence = f"propense:{{{hash_tag(calls[0].key)}}}:fence"
            commands += [("ASKING",)] if calls[0].asking else []
            commands += (
                ("SET", fence, "", "PX", 1000),
                ("WAIT", self._wait_replicas, _REPLICA_WAIT_MS),
            )
        try:
            answers = await self._exchange(address, commands)
        except (exceptions.RedisError, OSError) as error:
            self._failed(calls, error)
            return
        replicated = not wait or (
            answers[-2] == b"OK" and _at_least(answers[-1], self._wait_replicas)
        )
        for call, position in zip(calls, positions, strict=True):
            call.asking = None
            if isinstance(answers[position], Exception):
                self._refused(call, answers[position])
            elif replicated:
                call.done, call.reply = True, answers[position]
            else:
                call.trouble = (
                    f"fewer than {self._wait_replicas} Redis replicas confirmed the write"
                )
                self.topology.doubt()

    async def _exchange(self, address: str, commands: list[Command]) -> list[Any]:
        """A pipeline on a bare connection, which costs a fraction of redis-py's own."""
        pool = self.topology.client(address).connection_pool
        connection = await pool.get_connection()  # type: ignore[no-untyped-call]
        answers: list[Any] = []
        try:
            await connection.send_packed_command(b"".join(map(_pack, commands)))
            for _ in commands:
                try:
                    answers.append(await connection.read_response())
                except exceptions.ResponseError as error:
                    answers.append(error)
        finally:
            # With replies still to come, the connection would hand them to its next user.
            if len(answers) < len(commands):
                await connection.disconnect(nowait=True)
            await pool.release(connection)
        return answers

    def _refused(self, call: _Call, error: Exception) -> None:
        if isinstance(error, exceptions.NoScriptError):
            call.command = ("EVAL", _SOURCES[call.command[1]], *call.command[2:])
        elif isinstance(error, exceptions.MovedError):
            self.topology.redirect(error.slot_id, f"{error.host}:{error.port}")
            self.topology.doubt()
        elif isinstance(error, exceptions.AskError):
            call.asking = f"{error.host}:{error.port}"
        elif isinstance(error, _PASSING):
            self._failed([call], error)
        else:
            call.done, call.reply = True, StoreUnavailableError(f"Redis refused: {error}")

    def _failed(self, calls: list[_Call], error: Exception) -> None:
        self.topology.doubt()
        for call in calls:
            call.asking, call.trouble = None, f"Redis is not available ({error})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.topology.close()


def _at_least(answer: object, count: int) -> bool:
    return isinstance(answer, int) and answer >= count
