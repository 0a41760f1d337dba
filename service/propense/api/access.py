"""Who may call what: keys and their roles, requests from other sites, and CORS."""

import ipaddress
import string
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qsl, urlsplit

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from propense.api import console
from propense.api.hot_path import HotPath, Route
from propense.api.refusals import refusal
from propense.domain.callers import ANYONE, Caller, Keyring, Role
from propense.domain.errors import ForbiddenError, RequestError, UnauthorizedError
from propense.http.exchange import Headers, Shortcut, Site

# Finds the route that answers a request without FastAPI, if one does.
RouteFinder = Callable[[Scope, Caller | None], Route | None]

_OPEN_PATHS = {"/healthz", "/readyz", "/metrics", "/openapi.json", *console.PATHS}
_SHORTCUT_DIGITS = 4  # of the length of a body that is too short to need any of the limits
_PLAIN = f"{string.ascii_letters}{string.digits}/._-".encode()  # in a path that needs no decoding
_STRANGER = Caller("a stranger", "read", patterns=())


@dataclass(frozen=True)
class Access:
    keyring: Keyring | None  # None if the service has no keys
    cors_origins: Sequence[str] = ()
    loopback_only: bool = True
    trusted_proxies: Sequence[str] = ()


def with_access(
    access: Access, finders: Sequence[RouteFinder], hot_path: HotPath, other_routes: ASGIApp
) -> Site:
    """The whole app, and what finds the requests that can do without it.

    `other_routes` find who is calling in the scope's `caller`.
    """
    keyring, origins = access.keyring, {origin.encode() for origin in access.cors_origins}
    may_decide = {None, *origins}

    def admit(caller: Caller | None, role: Role | None, headers: dict[bytes, bytes]) -> Caller:
        if caller is None:
            raise UnauthorizedError(
                "send a valid key as Authorization: Bearer KEY; only a public key may be in the "
                "URL, as ?key=KEY"
            )
        # An app that decides need not be a browser, and may reach the service by any name.
        decides = role in ("public", "decide")
        if keyring is None and (not decides or headers.get(b"origin") not in may_decide):
            _refuse_other_sites(headers, access.loopback_only)
        if role:
            caller.require(role)
        return caller

    def onlooker(caller: Caller | None) -> Caller:
        """Who an open route is answering. Where keys are limited, it must not tell of the rest."""
        if keyring is None or not keyring.has_limited_keys:
            return ANYONE
        return caller if caller and caller.has("read") else _STRANGER

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        headers, route = dict(scope["headers"]), None
        # A helper is told whom its worker admitted, since its own keys may be newer or older.
        caller = scope.get("caller") or (_holder(keyring, headers, scope) if keyring else ANYONE)
        for find in finders:
            if route := find(scope, caller):
                break
        is_from_worker = "caller" in scope  # which adds the headers for another origin itself
        origin = None if is_from_worker else headers.get(b"origin")
        if route and route.decides and origin in origins:
            send = _allowing(origin or b"", send)
            if scope["method"] == "OPTIONS":
                return await _preflight(headers)(scope, receive, send)
        try:
            if route and route.finds_key and caller in (None, _STRANGER):
                caller = _STRANGER
            elif route:
                caller = admit(caller, route.role, headers)
            elif scope["path"] in _OPEN_PATHS:
                caller = onlooker(caller)
            else:
                only_reads = scope["method"] == "GET" or scope["path"] == "/preview"
                caller = admit(caller, "read" if only_reads else "admin", headers)
        except RequestError as error:
            return await (route.refuse if route else refusal)(error)(scope, receive, send)
        if route:
            return await hot_path.answer(route, caller, scope, receive, send)
        return await hot_path.pass_on(other_routes, {**scope, "caller": caller}, receive, send)

    def shortcut(target: bytes, listed: Headers) -> Shortcut | None:
        """Anything less usual than a short body from an app goes to `app`, with the same result."""
        headers = dict(listed)
        is_short = 0 < len(headers.get(b"content-length", b"")) <= _SHORTCUT_DIGITS
        if not is_short or b"origin" in headers or b"expect" in headers:
            return None
        caller = keyring.holder(_key_in(headers)) if keyring else ANYONE
        if not caller or not caller.has("decide") or target.translate(None, _PLAIN):
            return None
        scope = {"method": "POST", "path": target.decode(), "raw_path": target, "headers": listed}
        for find in finders:
            if route := find(scope, caller):
                return partial(hot_path.direct, route, caller) if route.decides else None
        return None

    return Site(app, shortcut)


def _holder(keyring: Keyring, headers: dict[bytes, bytes], scope: Scope) -> Caller | None:
    if key := _key_in(headers):
        return keyring.holder(key)
    # A beacon cannot have headers. A URL is copied to logs, so a key in it must be a public one.
    query = dict(parse_qsl(scope["query_string"].decode("latin-1").replace("+", "%2B")))
    caller = keyring.holder(query.get("key", "").encode())
    return caller if caller and caller.is_public else None


def _preflight(headers: dict[bytes, bytes]) -> Response:
    """A listed origin may send any header, since clients and tracers add their own."""
    allowed = {
        "access-control-allow-methods": "POST",
        "access-control-allow-headers": headers.get(b"access-control-request-headers", b"").decode(
            "latin-1"
        ),
        "access-control-max-age": "7200",
    }
    return Response(status_code=204, headers=allowed)


def _key_in(headers: dict[bytes, bytes]) -> bytes:
    if key := headers.get(b"ocp-apim-subscription-key"):  # as Personalizer's clients send it
        return key
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return token if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")


def _refuse_other_sites(headers: dict[bytes, bytes], loopback_only: bool) -> None:
    host, origin = headers.get(b"host", b""), headers.get(b"origin")
    if origin is not None and (not host or origin.partition(b"://")[2] != host):
        raise ForbiddenError(
            "a page on another origin may not call this service, which has no keys; "
            "--cors-origins lists those that may choose and reward"
        )
    # A site can point its own name at 127.0.0.1, and would then count as the same origin.
    if loopback_only and not _is_local(host.decode("latin-1")):
        raise ForbiddenError(
            "without keys, reach this service as localhost or by IP, or see --cors-origins"
        )


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or "localhost"
        return name == "localhost" or bool(ipaddress.ip_address(name))
    return False


def _allowing(origin: bytes, send: Send) -> Send:
    allowed = [
        (b"access-control-allow-origin", origin),
        (b"access-control-expose-headers", b"etag, retry-after, x-ms-error-code"),
        (b"vary", b"origin"),
    ]

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message["headers"], *allowed]}
        await send(message)

    return send_with_headers
