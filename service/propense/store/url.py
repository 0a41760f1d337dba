"""The meaning of --redis-url: where to ask first, and how to connect to any server."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from redis.asyncio.connection import ConnectionPool, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from propense.domain.errors import SetupError

_SCHEME = re.compile(r"(rediss?)(\+sentinel)?|(unix)")
_FORMS = "redis://HOST:PORT, rediss://, unix:// or redis+sentinel://HOST:PORT,HOST:PORT/NAME"
# The link keeps the deadline and does the retrying.
_DEFAULTS: dict[str, Any] = {
    "protocol": 2,
    "retry": Retry(NoBackoff(), 0),
    "socket_timeout": None,
    "max_connections": 4096,
}


class RedisUrl:
    """A URL as redis-py reads it, which may also list several hosts and name a Sentinel's primary.

    An address is "host:port", or empty for a unix socket. Raises SetupError, without any I/O.
    """

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if not (scheme := _SCHEME.fullmatch(parts.scheme)):
                raise ValueError(f"expected {_FORMS}")
            self._scheme = scheme[1] or scheme[3]
            login, _, hosts = parts.netloc.rpartition("@")
            options, path = dict(parse_qsl(parts.query)), parts.path
            self.seeds = hosts.split(",")
            self.primary_name = ""  # only under Sentinel, and then the seeds are Sentinels
            sentinel_login = {}
            if scheme[2]:
                self.primary_name, slash, database = path.strip("/").partition("/")
                if not self.primary_name:
                    raise ValueError("a Sentinel address ends with /NAME, the primary's name")
                path = slash + database
                if password := options.pop("sentinel_password", ""):
                    sentinel_login["password"] = password
            self._for_servers = self._settings(f"{login}@{path}?{urlencode(options)}")
            self._for_sentinels = self._settings(f"?{urlencode(options | sentinel_login)}")
            for seed in self.seeds:
                # Making a connection object shows up any unknown option.
                self.new_pool(seed).make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError) as error:
            cause = "a port is not a number" if "Port" in str(error) else error
            raise SetupError(f"--redis-url: {cause}") from None

    def new_pool(self, address: str) -> ConnectionPool:
        """A pool of connections to one server or Sentinel."""
        is_sentinel = self.primary_name and address in self.seeds
        settings = self._for_sentinels if is_sentinel else self._for_servers
        return ConnectionPool(**_DEFAULTS | settings | self._settings(address))

    def _settings(self, after_scheme: str) -> dict[str, Any]:
        return dict(parse_url(f"{self._scheme}://{after_scheme}"))
