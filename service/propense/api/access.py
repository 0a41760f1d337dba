"""Who may call what: API keys, requests from other sites, and CORS."""

import hmac
import ipaddress
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from propense.api import console
from propense.api.deciding import PATHS
from propense.api.refusals import problem

_OPEN_PATHS = {"/healthz", "/readyz", "/metrics", "/openapi.json", "/docs", *console.PATHS}
_PREFLIGHT = {
    "access-control-allow-methods": "POST",
    "access-control-allow-headers": "authorization, content-type, x-api-key",
    "access-control-max-age": "7200",
}


@dataclass(frozen=True)
class Access:
    decide_keys: Sequence[str] = field(default=(), repr=False)
    admin_keys: Sequence[str] = field(default=(), repr=False)
    cors_origins: Sequence[str] = ()
    loopback_only: bool = True


def with_access(access: Access, routes: ASGIApp) -> ASGIApp:
    admin = [key.encode() for key in access.admin_keys]
    anyone = admin + [key.encode() for key in access.decide_keys]
    origins = {origin.encode() for origin in access.cors_origins}

    def refusal(scope: Scope, headers: dict[bytes, bytes], deciding: bool) -> Response | None:
        if not deciding and scope["path"] in _OPEN_PATHS:
            return None
        if not anyone:
            return None if deciding else _from_another_site(headers, access.loopback_only)
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        key = token if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
        if not _among(key, anyone):
            response = problem(401, "unauthorized", "send a valid key as Authorization: Bearer KEY")
            response.headers["www-authenticate"] = "Bearer"
            return response
        if deciding or _among(key, admin):
            return None
        return problem(403, "forbidden", "this needs an admin key; a decide key is not enough")

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        headers, deciding = dict(scope["headers"]), scope["path"] in PATHS
        handler: ASGIApp | None = None
        if deciding and (origin := headers.get(b"origin")) in origins:
            send = _allowing(origin or b"", send)
            if scope["method"] == "OPTIONS":
                handler = Response(status_code=204, headers=_PREFLIGHT)
        await (handler or refusal(scope, headers, deciding) or routes)(scope, receive, send)

    return app


def _among(key: bytes, keys: list[bytes]) -> bool:
    """Whether a key is known, found in a time that does not depend on how much of it matches."""
    found = False
    for known in keys:
        found |= hmac.compare_digest(key, known)
    return found


def _from_another_site(headers: dict[bytes, bytes], loopback_only: bool) -> Response | None:
    host, origin = headers.get(b"host", b""), headers.get(b"origin")
    if origin is not None and origin.partition(b"://")[2] != host:
        return problem(403, "forbidden", "a page on another origin may not manage this service")
    # A site can point its own name at 127.0.0.1, and would then count as the same origin.
    if loopback_only and not _is_local(host.decode("latin-1")):
        return problem(403, "forbidden", "without keys, reach this service as localhost or by IP")
    return None


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or "localhost"
        return name == "localhost" or bool(ipaddress.ip_address(name))
    return False


def _allowing(origin: bytes, send: Send) -> Send:
    async def send_with_header(message: Message) -> None:
        if message["type"] == "http.response.start":
            allowed = [(b"access-control-allow-origin", origin), (b"vary", b"origin")]
            message = {**message, "headers": [*message["headers"], *allowed]}
        await send(message)

    return send_with_header
