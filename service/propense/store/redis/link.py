"""The one I/O boundary to Redis: pipelined commands, retried until a deadline.

Every command that Propense sends is idempotent, so one whose reply was lost is sent again.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import hiredis
from redis import exceptions
from redis.asyncio.connection import AbstractConnection
from redis.crc import key_slot

from propense.domain.errors import StoreUnavailableError
from propense.store.redis.replicas import CONFIRM_WITHIN_MS, Replicas, WaitReplicas
from propense.store.redis.script import (
    Argument,
    Command,
    Run,
    SharedScript,
    in_pieces,
    lua,
    with_source,
)
from propense.store.redis.topology import Discovery, Routes, address_of
from propense.store.redis.url import RedisUrl

DEADLINE_S = 2.0
_RETRY_PAUSE_S = 0.05
# A slot is moving, or a failover is under way.
_PASSING = (exceptions.TryAgainError, exceptions.ClusterDownError, exceptions.ReadOnlyError)

# This script is sent as text each time, so it cannot fail on a server that has not seen it.
_FENCE = lua("redis/fence")
_pack: Callable[[Any], bytes] = hiredis.pack_command


@dataclass(slots=True)
class _Call:
    """A command, and what has become of it so far."""

    command: Command
    key: str
    done: bool = False
    reply: Any = None
    asking: str | None = None  # the node that is importing its slot
    trouble: str = "Redis did not answer in time"


class Link:
    """Sends each command to the primary that holds its key, over connections that it keeps.

    A durable command succeeds only once the replicas have it that `wait_replicas` asks for.
    """

    def __init__(self, url: str, wait_replicas: WaitReplicas = "auto") -> None:
        parsed = RedisUrl(url)
        self._idle: defaultdict[str, list[AbstractConnection]] = defaultdict(list)
        self._new_connection = parsed.new_connection
        self._discovery = Discovery(parsed, self._ask)
        self._replicas = Replicas(wait_replicas, self._ask, self._discovery.failover_risk)
        self._discovering = asyncio.Lock()
        self._routes = Routes(parsed.seeds[0], [], is_cluster=True)
        self._routes_expire_at = 0.0
        self._primaries: tuple[Routes, dict[str, str]] | None = None

    async def one(
        self, command: Command, within_s: float = DEADLINE_S, durable: bool = False
    ) -> Any:
        """The command's reply. Raises StoreUnavailableError if it has none."""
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
                    await self._attempt(waiting, durable)
                    waiting = [call for call in waiting if not call.done]
        except TimeoutError:
            self._expire_routes()
        return [call.reply if call.done else StoreUnavailableError(call.trouble) for call in calls]

    async def run_each(
        self, script: SharedScript, runs: Sequence[Run], durable: bool = False
    ) -> list[Any]:
        """Each run's reply, in few calls. Raises StoreUnavailableError if any has none."""
        calls = [script.for_each(some) for some in in_pieces(runs, 1 if self.is_cluster else 64)]
        replies = [reply for some in await self.all(calls, durable=durable) for reply in some]
        for error in (reply for reply in replies if isinstance(reply, Exception)):
            raise StoreUnavailableError(f"Redis refused: {error}")
        return replies

    def lane_of(self, key: str) -> str:
        """The address of the primary that holds a key, or a hash tag.

        Keys in different lanes need not wait for each other.
        """
        routes = self._routes
        return routes.slots[_slot_of_tag(_hash_tag(key))] if routes.slots else routes.primary

    @property
    def is_cluster(self) -> bool:
        """Whether a command's keys must share a hash tag. Until the routes are known, they must."""
        return self._routes.is_cluster

    def primaries(self) -> dict[str, str]:
        """Each primary's address, with a key that it holds. Any command first finds them."""
        if self._primaries and self._primaries[0] is self._routes:
            return self._primaries[1]
        found: dict[str, str] = {}
        wanted, number = set(self._routes.slots) or {self._routes.primary}, 0
        while len(found) < len(wanted):
            key, number = f"propense:{{probe {number}}}", number + 1
            found[self.lane_of(key)] = key
        self._primaries = self._routes, found
        return found

    async def on_each_primary(self, command: Command) -> dict[str, Any]:
        """Each primary's reply to a command that has no key. Call it after any other command."""
        replies = {}
        for address in self.primaries():
            try:
                async with asyncio.timeout(DEADLINE_S):
                    [replies[address]] = await self._exchange(address, [command])
            except (exceptions.RedisError, OSError) as error:
                raise StoreUnavailableError(
                    f"Redis at {address} is not available ({error})"
                ) from None
        return replies

    async def _attempt(self, calls: list[_Call], durable: bool) -> None:
        if time.monotonic() >= self._routes_expire_at:
            try:
                await self._renew_routes()
            except (exceptions.RedisError, OSError) as error:
                self._failed(calls, error)
                return
        by_address = defaultdict(list)
        for call in calls:
            by_address[call.asking or self.lane_of(call.key)].append(call)
        sends = [self._send(address, some, durable) for address, some in by_address.items()]
        await (sends[0] if len(sends) == 1 else asyncio.gather(*sends))

    async def _send(self, address: str, calls: list[_Call], durable: bool) -> None:
        commands: list[Command] = []
        positions = []
        for call in calls:
            commands += [("ASKING",), call.command] if call.asking else [call.command]
            positions.append(len(commands) - 1)
        try:
            wanted, is_short = await self._replicas.wanted(address) if durable else (0, False)
            if wanted or is_short:
                commands += self._fence(address, calls[0].key, is_short)
            if wanted:
                commands.append(("WAIT", wanted, CONFIRM_WITHIN_MS))
            answers = await self._exchange(address, commands)
        except (exceptions.RedisError, OSError) as error:
            self._failed(calls, error)
            return
        if wanted and isinstance(moved := answers[-2], exceptions.MovedError):  # the fence's key
            self._note_move(moved)
        is_kept = not wanted or (
            answers[-2] == b"OK" and await self._replicas.are_enough(address, wanted, answers[-1])
        )
        for call, position in zip(calls, positions, strict=True):
            call.asking = None
            if isinstance(answers[position], Exception):
                self._refused(call, answers[position])
            elif is_kept:
                call.done, call.reply = True, answers[position]
            else:
                call.trouble = f"fewer than {wanted} Redis replicas confirmed the write"
                self._expire_routes()

    def _fence(self, address: str, key: str, is_short: bool) -> list[Command]:
        """A write of its own for WAIT to wait for.

        A resent command may write nothing, and WAIT would then pass before the replicas had the
        first.
        """
        if own_key := self.primaries().get(address):
            return [("EVAL", _FENCE, 1, own_key, int(is_short))]
        fence = f"propense:{{{_hash_tag(key)}}}:fence"  # This node is importing its first slot.
        return [("ASKING",), ("EVAL", _FENCE, 1, fence, int(is_short))]

    async def _exchange(self, address: str, commands: list[Command]) -> list[Any]:
        """Each command's reply or error, from one server.

        It uses a bare connection, which costs a fraction of redis-py's pipeline and pool.
        """
        idle = self._idle[address]
        connection = idle.pop() if idle else self._new_connection(address)
        answers: list[Any] = []
        is_sound = True
        try:
            if not connection.is_connected:
                await connection.connect()  # type: ignore[no-untyped-call]
            await connection.send_packed_command(b"".join(map(_pack, commands)), check_health=False)
            for _ in commands:
                try:
                    answers.append(await connection.read_response())
                except exceptions.ResponseError as error:
                    answers.append(error)
                    # After a managed failover, only a new connection reaches the primary.
                    is_sound &= not isinstance(error, exceptions.ReadOnlyError)
        finally:
            # With replies still to come, the connection would hand them to its next user.
            idle.append(connection)
            if len(answers) < len(commands) or not is_sound:
                await _close(idle)  # The idle connections have probably broken too.
        return answers

    def _refused(self, call: _Call, error: Exception) -> None:
        if isinstance(error, exceptions.NoScriptError):
            call.command = with_source(call.command)
        elif isinstance(error, exceptions.MovedError):
            self._note_move(error)
            self._expire_routes()
        elif isinstance(error, exceptions.AskError):
            call.asking = address_of(error.host, error.port)
        elif isinstance(error, _PASSING):
            self._failed([call], error)
        else:
            call.done, call.reply = True, StoreUnavailableError(f"Redis refused: {error}")

    def _failed(self, calls: list[_Call], error: Exception) -> None:
        self._expire_routes()
        for call in calls:
            call.asking, call.trouble = None, f"Redis is not available ({error})"

    def _note_move(self, moved: exceptions.MovedError) -> None:
        self._routes = self._routes.moved(moved.slot_id, address_of(moved.host, moved.port))

    def _expire_routes(self) -> None:
        self._routes_expire_at = 0.0

    async def _renew_routes(self) -> None:
        async with self._discovering:
            # Another caller may have renewed them during the wait.
            if time.monotonic() >= self._routes_expire_at:
                self._routes = await self._discovery.routes(self._routes)
                self._routes_expire_at = time.monotonic() + self._routes.good_for_s

    async def _ask(self, address: str, *command: Argument) -> Any:
        [answer] = await self._exchange(address, [command])
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._replicas.close()
        for connections in list(self._idle.values()):
            await _close(connections)


async def _close(connections: list[AbstractConnection]) -> None:
    closing, connections[:] = connections.copy(), []
    for connection in closing:
        await connection.disconnect(nowait=True)


def _hash_tag(key: str) -> str:
    return key.partition("{")[2].partition("}")[0] or key


@lru_cache(maxsize=8192)
def _slot_of_tag(tag: str) -> int:
    return key_slot(tag.encode())
