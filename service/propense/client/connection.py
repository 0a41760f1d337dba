"""A call to the service: its request, its retries, and one deadline over all of it."""

import base64
import ipaddress
import json
import random
import ssl
import time
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

import httpcore
import httpx
import socksio

from propense.client.transports import Transport
from propense.domain.errors import NoAnswerError, ServiceError, SetupError

MakeTransport = Callable[[ssl.SSLContext, httpcore.Proxy | None], Transport]

_ATTEMPTS = 4
_FIRST_PAUSE_S = 0.01
_BROKEN = (
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.ProxyError,
    socksio.SOCKSError,
    OSError,
)


def _plain(value: Any) -> Any:
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if not hasattr(value, "tolist"):  # as NumPy's and pandas's values have
        raise TypeError(f"{type(value).__name__} is not JSON serializable")
    return value.tolist()


def to_json(body: Mapping[str, Any]) -> bytes:
    # NaN goes out as it is, so that the service's refusal names the field.
    return json.dumps(body, default=_plain).encode()


def _parsed(url: str, whose: str, *schemes: str) -> httpx.URL:
    if not url.lower().startswith(schemes := ("http://", "https://", *schemes)):
        raise SetupError(f"{whose} URL must begin with {' or '.join(schemes)}")
    try:
        parsed = httpx.URL(url)
        # This also loads the codec, which a fork must not find half imported.
        parsed.raw_host.decode().encode("idna")
    except (httpx.InvalidURL, UnicodeError) as error:
        raise SetupError(f"{whose} URL is not valid: {error}") from None
    return parsed


def _proxy_for(url: httpx.URL, chosen: str | bool) -> httpcore.Proxy | None:
    if chosen is True:
        known = urllib.request.getproxies()
        is_direct = _is_loopback(url.host) or urllib.request.proxy_bypass(url.netloc.decode())
        chosen = not is_direct and (known.get(url.scheme) or known.get("all") or False)
    if not isinstance(chosen, str) or not chosen:
        return None
    address = chosen if "://" in chosen else f"http://{chosen}"
    proxy = httpx.Proxy(_parsed(address, "the proxy's", "socks5://", "socks5h://"))
    return httpcore.Proxy(str(proxy.url), proxy.raw_auth)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Connection:
    """Makes calls to one service. It holds the URL, the headers and the transport."""

    def __init__(
        self, url: str, api_key: str | None, proxy: str | bool, transport: MakeTransport
    ) -> None:
        base = _parsed(url, "the service's")
        if api_key and not (api_key.isascii() and api_key.isprintable() and " " not in api_key):
            raise SetupError("an API key has only ASCII characters, and no spaces or line breaks")
        self._where = base.netloc.decode()
        self._base = f"{base.scheme}://{self._where}{base.raw_path.decode().rstrip('/')}/"
        self._headers = {"host": self._where, "content-type": "application/json"}
        if base.userinfo:  # for a proxy in front of the service
            login = base64.b64encode(f"{base.username}:{base.password}".encode()).decode()
            self._headers["authorization"] = f"Basic {login}"
        if api_key and base.userinfo:
            self._headers["x-api-key"] = api_key
        elif api_key:
            self._headers["authorization"] = f"Bearer {api_key}"
        self.transport = transport(httpx.create_ssl_context(), _proxy_for(base, proxy))

    async def call(
        self,
        method: str,
        path: str,
        deadline_s: float,
        *,
        body: Mapping[str, Any] | bytes | None = None,
        retry: bool = False,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """The reply's JSON. Use `retry` only where a repeat does no harm."""
        deadline = time.monotonic() + deadline_s
        request = {
            "method": method,
            "url": self._base + path,
            "headers": {**self._headers, **(headers or {})},
            "content": to_json(body) if isinstance(body, Mapping) else body or b"",
        }
        try:
            for attempt in range(_ATTEMPTS - 1 if retry else 0):
                try:
                    return await self._once(deadline, request)
                except ServiceError as error:
                    pause_s = error.retry_after_s + _FIRST_PAUSE_S * 3**attempt * random.random()
                    if not error.is_outage or time.monotonic() + pause_s >= deadline:
                        raise
                await self.transport.sleep(pause_s)
            return await self._once(deadline, request)
        except (TimeoutError, httpcore.TimeoutException):
            raise NoAnswerError(f"Propense did not answer within {deadline_s:g} s") from None

    async def _once(self, deadline: float, request: Mapping[str, Any]) -> Any:
        try:
            reply = await self.transport.exchange(deadline, **request)
        except TimeoutError:
            raise
        except _BROKEN as error:
            cause = str(error) or "cut off"
            raise ServiceError(f"cannot reach Propense at {self._where}: {cause}") from None
        status = reply.status
        try:
            document = None if status == 204 else json.loads(reply.content)
            if 200 <= status < 300 and (status == 204 or isinstance(document, dict)):
                return document
            code, message = (str((document or {})["error"][key]) for key in ("code", "message"))
        except (ValueError, KeyError, TypeError):
            code, message = None, f"the reply, HTTP {status}, is not Propense's; check the URL"
        if code == "unauthorized":
            message = "the service does not know this client's api_key, or it has none"
        pause = {name.lower(): value for name, value in reply.headers}.get(b"retry-after", b"")
        raise ServiceError(message, status, code, int(pause) if pause.isdigit() else 0)
