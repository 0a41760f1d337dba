"""One request and its reply, and the two ways in which an app can answer it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import unquote

import httptools
from starlette.types import ASGIApp, Message

Headers = list[tuple[bytes, bytes]]
# A status, the lines of its headers, and a body.
Reply = tuple[int, bytes, bytes]
# Answers a whole, short body without ASGI, which saves a fifth of such a request's time.
Shortcut = Callable[[bytes], Awaitable[Reply]]

STATUS_LINES = {s.value: f"HTTP/1.1 {s.value} {s.phrase}\r\n".encode() for s in HTTPStatus}


class Site(NamedTuple):
    """What is served. `shortcut` is asked about each POST, with its target and its headers.

    Its answer is taken to hold for a fifth of a second.
    """

    app: ASGIApp
    shortcut: Callable[[bytes, Headers], Shortcut | None] = lambda target, headers: None


def header_lines(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join([b"%b: %b\r\n" % header for header in headers])


def error_reply(status: int, code: str, message: str) -> Reply:
    body = f'{{"error":{{"code":"{code}","message":"{message}"}}}}'.encode()
    return status, b"content-type: application/json\r\ncontent-length: %d\r\n" % len(body), body


FAILURE = error_reply(500, "internal_error", "the service failed; its log says where")


class Exchange:
    """A request that a shortcut answers once its body is whole."""

    __slots__ = "body", "is_started", "is_whole", "keeps_alive", "shortcut"

    def __init__(self, shortcut: Shortcut) -> None:
        self.shortcut = shortcut
        self.body = b""  # what has arrived, and has yet to be taken
        self.is_started = self.is_whole = False
        self.keeps_alive = True

    def can_start(self) -> bool:
        return self.is_whole

    def add(self, data: bytes) -> None:
        self.body += data

    def end(self, is_whole: bool) -> None:
        """Notes that no more of the body will come."""
        self.is_whole = is_whole

    def reply(self) -> Awaitable[Reply]:
        return self.shortcut(self.body)


class AsgiExchange(Exchange):
    """A request that an ASGI app answers as its body arrives. Its reply is sent in one piece.

    `on_receive` is called when the app asks for more of the body.
    """

    def __init__(
        self,
        app: ASGIApp,
        parser: httptools.HttpRequestParser,
        target: bytes,
        headers: Headers,
        client: tuple[str, int] | None,
        on_receive: Callable[[bool], None],
    ) -> None:
        self._app, self._on_receive = app, on_receive
        self.body, self.is_started, self.is_whole = b"", False, False
        url, version = httptools.parse_url(target), parser.get_http_version()
        self.keeps_alive = version == "1.1" and parser.should_keep_alive()
        self._scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.4"},
            "http_version": version,
            "method": parser.get_method().decode(),
            "scheme": "http",
            "path": unquote((url.path or b"/").decode("ascii")),
            "raw_path": url.path or b"/",
            "query_string": url.query or b"",
            "root_path": "",
            "headers": headers,
            "client": client,
        }
        self._awaits_consent = any(
            name == b"expect" and value.lower() == b"100-continue" for name, value in headers
        )
        self._news = asyncio.Event()
        self._is_cut_off = self._is_answered = False
        self._sent: list[Message] = []

    def can_start(self) -> bool:
        return True

    def add(self, data: bytes) -> None:
        if not self._is_answered:  # Otherwise it is read only to reach the next request.
            self.body += data
            self._news.set()

    def end(self, is_whole: bool) -> None:
        self.is_whole, self._is_cut_off = is_whole, not is_whole
        self._news.set()

    async def reply(self) -> Reply:
        try:
            await self._app(self._scope, self._receive, self._send)
        finally:
            self._is_answered, self.body = True, b""
            # There is no telling whether such a client will now send its body.
            self.keeps_alive &= self.is_whole or not self._awaits_consent
        start, *parts = self._sent
        status, headers = start["status"], [tuple(one) for one in start.get("headers", ())]
        body = b"".join([part.get("body", b"") for part in parts])
        if status not in (204, 304) and not any(name == b"content-length" for name, _ in headers):
            headers.append((b"content-length", b"%d" % len(body)))
        return status, header_lines(headers), b"" if self._scope["method"] == "HEAD" else body

    async def _receive(self) -> Message:
        needs_consent, self._awaits_consent = self._awaits_consent and not self.is_whole, False
        if not self.is_whole:
            self._on_receive(needs_consent)
        await self._news.wait()
        if self._is_cut_off:
            return {"type": "http.disconnect"}
        self._news.clear()
        body, self.body = self.body, b""
        return {"type": "http.request", "body": body, "more_body": not self.is_whole}

    async def _send(self, message: Message) -> None:
        self._sent.append(message)
