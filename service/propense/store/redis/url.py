"""The meaning of --redis-url: where to ask first, and how to connect to any server."""

import re
import ssl
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from redis import exceptions
from redis.asyncio.connection import AbstractConnection, Connection, SSLConnection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from propense.domain.errors import SetupError

_SCHEME = re.compile(r"(rediss?)(\+sentinel)?|(unix)")
_FORMS = "redis://HOST:PORT, rediss://, unix:// or redis+sentinel://HOST:PORT,HOST:PORT/NAME"
# The link keeps the deadline and does the retrying.
_DEFAULTS: dict[str, Any] = {
    "retry": Retry(NoBackoff(), 0),
    "socket_timeout": None,
    "connection_class": Connection,
}
# These only shape the replies, which the store reads in one way whatever a shared URL asks for.
_FIXED = {"protocol": 2, "decode_responses": False}


class _CheckingName(ssl.SSLContext):
    """Stands for a TLS context, and has it check another name. redis-py has no setting for that."""

    def __new__(cls, context: ssl.SSLContext, name: str) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)

    def __init__(self, context: ssl.SSLContext, name: str) -> None:
        self._context, self._name = context, name

    def wrap_bio(self, incoming: Any, outgoing: Any, *_: Any, **__: Any) -> ssl.SSLObject:
        return self._context.wrap_bio(incoming, outgoing, server_hostname=self._name)


class _TlsConnection(SSLConnection):
    """Accepts a certificate for the node's own address, or else for the name in the URL.

    A managed cluster may announce its nodes by IP, while their certificate has only that name.
    """

    def __init__(self, cluster_name: str, **settings: Any) -> None:
        super().__init__(**settings)
        self._cluster_name = cluster_name

    async def connect(self) -> None:
        try:
            await super().connect()  # type: ignore[no-untyped-call]
        except exceptions.ConnectionError as error:
            if not isinstance(error.__context__, ssl.SSLCertVerificationError):
                raise
            self.ssl_context.context = _CheckingName(self.ssl_context.get(), self._cluster_name)
            await super().connect()  # type: ignore[no-untyped-call]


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
            options.pop("db", None)  # A Sentinel has no databases.
            self._for_sentinels = self._settings(f"?{urlencode(options | sentinel_login)}")
            for seed in self.seeds:
                # Making a connection object shows up any unknown option.
                self.new_connection(seed)
        except (ValueError, TypeError) as error:
            cause = "a port is not a number" if "Port" in str(error) else error
            raise SetupError(f"--redis-url: {cause}") from None

    def new_connection(self, address: str) -> AbstractConnection:
        """A connection to one server or Sentinel, which is opened when it is first used."""
        is_sentinel = self.primary_name and address in self.seeds
        settings = self._for_sentinels if is_sentinel else self._for_servers
        settings = _DEFAULTS | settings | self._settings(address) | _FIXED
        if self._scheme == "rediss":
            name = self._settings(self.seeds[0]).get("host")
            settings |= {"connection_class": _TlsConnection, "cluster_name": name}
        settings.pop("max_connections", None)  # which is for redis-py's pool
        connection: AbstractConnection = settings.pop("connection_class")(**settings)
        return connection

    def _settings(self, after_scheme: str) -> dict[str, Any]:
        return dict(parse_url(f"{self._scheme}://{after_scheme}"))
