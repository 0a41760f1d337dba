"""Which server a command goes to: the only one, the primary that Sentinel names, or its shard."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from propense.domain.errors import SetupError

_ASK_WITHIN_S = 0.5
# A primary that was demoted may still answer, so Sentinel is asked again even when all seems well.
_SENTINEL_PAUSE_S = 1.0
_SCHEME = re.compile(r"(rediss?)(\+sentinel)?|(unix)")
_FORMS = "redis://HOST:PORT, rediss://, unix:// or redis+sentinel://HOST:PORT,HOST:PORT/NAME"


def _client(url: str) -> Redis:
    client: Redis = Redis.from_url(
        url,
        protocol=2,
        legacy_responses=True,
        retry=Retry(NoBackoff(), 0),
        socket_timeout=None,
        max_connections=4096,
    )
    # Replies stay as Redis sent them, whatever the version of the library.
    client.response_callbacks.clear()
    return client


@lru_cache(maxsize=8192)
def _slot_of_tag(tag: str) -> int:
    return key_slot(tag.encode())


def hash_tag(key: str) -> str:
    return key.partition("{")[2].partition("}")[0] or key


class Topology:
    """Addresses are "host:port". A cluster is recognised by asking any of its nodes."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if not (scheme := _SCHEME.fullmatch(parts.scheme)):
                raise ValueError(f"expected {_FORMS}")
            login, _, hosts = parts.netloc.rpartition("@")
            options, path = dict(parse_qsl(parts.query)), parts.path
            self._service = self._sentinel_login = ""
            if scheme[2]:
                self._service, slash, database = path.strip("/").partition("/")
                if not self._service:
                    raise ValueError("a Sentinel address ends with /NAME, the primary's name")
                path = slash + database
                password = urlencode({"": options.pop("sentinel_password", "")})[1:]
                self._sentinel_login = f":{password.replace('+', '%20')}" if password else ""
            self._scheme, self._login, self._path = scheme[1] or scheme[3], login, path
            self._query = urlencode(options)
            self._seeds = hosts.split(",")
            self._clients: dict[str, Redis] = {}
            # Unknown options in the URL show here, without any I/O.
            for seed in self._seeds:
                self._asked(seed).connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError) as error:
            cause = "a port is not a number" if "Port" in str(error) else error
            raise SetupError(f"--redis-url: {cause}") from None
        self._primary = self._seeds[0]
        self._slots: list[str] = []
        self._good_until = 0.0
        self._lock = asyncio.Lock()

    def client(self, address: str) -> Redis:
        return self._client_for(self._login, address, self._path)

    def _asked(self, address: str) -> Redis:
        """The client with which to ask about the topology."""
        if self._service:
            return self._client_for(self._sentinel_login, address, "")
        return self.client(address)

    def _client_for(self, login: str, address: str, path: str) -> Redis:
        if address not in self._clients:
            host = f"{login}@{address}" if login else address
            self._clients[address] = _client(f"{self._scheme}://{host}{path}?{self._query}")
        return self._clients[address]

    def address_of(self, key: str) -> str:
        """A hash tag alone will do for `key`."""
        return self._slots[_slot_of_tag(hash_tag(key))] if self._slots else self._primary

    def primaries(self) -> dict[str, str]:
        """Each primary's address, with a key that it serves."""
        found: dict[str, str] = {}
        wanted, number = set(self._slots) or {self._primary}, 0
        while len(found) < len(wanted):
            key, number = f"propense:{{probe {number}}}", number + 1
            found[self.address_of(key)] = key
        return found

    def doubt(self) -> None:
        """Have the next command look again."""
        self._good_until = 0.0

    def redirect(self, slot: int, address: str) -> None:
        if self._slots:
            self._slots[slot] = address

    async def ensure_current(self) -> None:
        if time.monotonic() < self._good_until:
            return
        async with self._lock:
            if time.monotonic() < self._good_until:
                return
            if self._service:
                self._primary = await self._ask_any(self._seeds, self._ask_sentinel)
            else:
                known = dict.fromkeys([*self._seeds, *sorted(set(self._slots))])
                self._primary = await self._ask_any(known, self._ask_node)
            self._good_until = time.monotonic() + (_SENTINEL_PAUSE_S if self._service else 1e9)

    async def _ask_any(self, addresses: Iterable[str], ask: Callable[[str], Awaitable[str]]) -> str:
        *others, last = addresses
        for address in others:
            try:
                async with asyncio.timeout(_ASK_WITHIN_S):
                    return await ask(address)
            except (exceptions.RedisError, OSError):
                # Next time, those that did not answer are asked last.
                self._seeds.sort(key=lambda seed: seed == address)
        return await ask(last)

    async def _ask_sentinel(self, address: str) -> str:
        reply = await _call(
            self._asked(address), "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service
        )
        if reply is None:
            raise exceptions.ConnectionError(f"Sentinel knows no primary named {self._service!r}")
        return _address(reply[0], int(reply[1]))

    async def _ask_node(self, address: str) -> str:
        try:
            ranges = await _call(self.client(address), "CLUSTER", "SLOTS")
        except exceptions.ResponseError:
            return address  # not a cluster
        slots = [address] * REDIS_CLUSTER_HASH_SLOTS
        for first, last, (host, port, *_), *_ in ranges:
            owner = _address(host, port) if host else f"{address.rpartition(':')[0]}:{port}"
            slots[first : last + 1] = [owner] * (last + 1 - first)
        self._slots = slots
        return address

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()


async def _call(client: Redis, *command: str) -> Any:
    return await client.execute_command(*command)  # type: ignore[no-untyped-call]


def _address(host: bytes, port: int) -> str:
    return f"[{host.decode()}]:{port}" if b":" in host else f"{host.decode()}:{port}"
