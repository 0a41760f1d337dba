"""One client's connection: it reads requests, answers them in order, and keeps to the limits.

It reads only as fast as requests are answered and replies are taken, so what it holds is bounded.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, cast

import httptools

from propense.domain.limits import HEAD_BYTES
from propense.http.exchange import (
    FAILURE,
    STATUS_LINES,
    AsgiExchange,
    Exchange,
    Headers,
    Reply,
    Shortcut,
    Site,
    error_reply,
    header_lines,
)

logger = logging.getLogger(__name__)

_SLICE_BYTES = 16 * 1024  # that are parsed at a time, which bounds the requests that can wait
_BODY_HELD_BYTES = 256 * 1024  # until the app takes them
_GOOD_PART_BYTES = 256 * 1024  # A client that sends this much is given its time anew.
_LINGER_S = 2
_MOST_KNOWN_HEADS = 500
_MALFORMED = error_reply(400, "bad_request", "this is not an HTTP/1.1 request that can be served")
_HEAD_TOO_LARGE = error_reply(
    431, "head_too_large", f"the request line and headers pass the limit of {HEAD_BYTES} bytes"
)


@dataclass
class Shared:
    """What a server's connections have in common."""

    site: Site
    keep_alive_s: float
    request_timeout_s: float
    start: Callable[[Coroutine[Any, Any, None]], None]
    date_line: bytes = b""
    # An app sends the same few heads again and again, so each is parsed only now and then. These
    # are those that lately led to a shortcut, each with that and the length of its body.
    known_heads: dict[bytes, tuple[Shortcut, int]] = field(default_factory=dict)
    connections: "set[HttpConnection]" = field(default_factory=set)


class HttpConnection(asyncio.Protocol):
    """The methods named `on_` are the parser's callbacks."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._parser = self._new_parser()
        self._unread = b""  # While there is any, the socket is not read.
        self._target = b""
        self._headers: Headers = []
        self._arriving: Exchange | None = None  # whose body is still to come
        self._unanswered: deque[Exchange] = deque()
        self._refusal: Reply | None = None  # to be sent after those, as the last reply
        self._is_in_request, self._is_done = True, False
        self._is_reading = self._can_write = True
        self._since = monotonic()  # when the present wait began
        self._received = self._framing_bytes = self._unsent = 0

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # It ignores such data.
        return parser

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._shared.connections.add(self)
        self._check_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_done = True
        self._timer.cancel()
        self._shared.connections.discard(self)
        for exchange in self._unanswered:
            if not exchange.is_whole:
                exchange.end(is_whole=False)

    def data_received(self, data: bytes) -> None:
        if self._is_done or self._refusal:
            return None
        if not (self._is_in_request or self._unanswered or self._unread) and self._can_write:
            return self._begin(data)
        if not self._is_in_request:
            self._is_in_request, self._since, self._received = True, monotonic(), 0
        self._received += len(data)
        self._unread += data
        return self._advance()

    def _begin(self, data: bytes) -> None:
        """Takes the first bytes after a pause, which are usually one whole request."""
        head, _, body = data.partition(b"\r\n\r\n")
        known_heads = self._shared.known_heads
        if (known := known_heads.get(head)) and known[1] == len(body):
            self._unanswered.append(exchange := Exchange(known[0]))
            exchange.body, exchange.is_whole, exchange.is_started = body, True, True
            return self._shared.start(self._answer(exchange))
        self._is_in_request, self._since, self._received = True, monotonic(), len(data)
        self._unread = data
        self._advance()
        is_one = len(self._unanswered) == 1 and not (self._is_in_request or self._refusal)
        if is_one and len(data) <= _SLICE_BYTES and len(known_heads) < _MOST_KNOWN_HEADS:
            exchange = self._unanswered[0]
            if type(exchange) is Exchange and body and exchange.body == body:
                known_heads[head] = exchange.shortcut, len(body)
        return None

    def pause_writing(self) -> None:
        self._can_write = False

    def resume_writing(self) -> None:
        self._can_write, self._since = True, monotonic()
        self._advance()

    def finish(self) -> None:
        """Closes it once any request that is under way has been answered."""
        if self._unanswered:
            self._unanswered[0].keeps_alive = False
        else:
            self._transport.close()

    def on_message_begin(self) -> None:
        self._is_in_request, self._target, self._headers = True, b"", []

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._arriving is None:  # Trailers are dropped.
            self._headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        parser, target, headers, site = self._parser, self._target, self._headers, self._shared.site
        if self._framing_bytes > _SLICE_BYTES and len(target + header_lines(headers)) > HEAD_BYTES:
            self._refuse(_HEAD_TOO_LARGE)
        self._framing_bytes = 0
        if self._refusal or parser.should_upgrade():
            return
        is_plain = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        if is_plain and parser.get_method() == b"POST" and (way := site.shortcut(target, headers)):
            self._arriving = Exchange(way)
        else:
            request = parser, target, headers, self._transport.get_extra_info("peername")
            self._arriving = AsgiExchange(site.app, *request, self._on_receive)
        self._unanswered.append(self._arriving)

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        if self._arriving:
            self._arriving.add(body)

    def on_message_complete(self) -> None:
        if self._arriving:
            self._arriving.end(True)
            self._arriving, self._is_in_request, self._since = None, False, monotonic()

    def _is_held_up(self) -> bool:
        if self._arriving and len(self._arriving.body) > _BODY_HELD_BYTES:
            return True
        return len(self._unanswered) > 1

    def _advance(self) -> None:
        """Parses as much as may be, and starts on the next request if it is ready."""
        if self._is_done:
            return
        while self._unread and not self._is_held_up():
            data, self._unread = self._unread[:_SLICE_BYTES], self._unread[_SLICE_BYTES:]
            self._parse(data)
        if self._is_reading == bool(self._unread):
            self._is_reading = not self._is_reading
            (
                self._transport.resume_reading
                if self._is_reading
                else self._transport.pause_reading
            )()
        if self._unanswered:
            first = self._unanswered[0]
            if not first.is_started and first.can_start() and self._can_write:
                first.is_started = True
                self._shared.start(self._answer(first))
        elif self._refusal:
            self._send(self._refusal, keeps_alive=False)

    def _parse(self, data: bytes) -> None:
        self._framing_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._refuse(_MALFORMED)
        # The parser keeps an unfinished header to itself, so the bytes that it was fed are counted.
        if self._framing_bytes > HEAD_BYTES + _SLICE_BYTES:
            self._refuse(_HEAD_TOO_LARGE)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Reads a request again without its offer of another protocol, as Java's client makes."""
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        if method == b"CONNECT" or self._refusal:
            return self._refuse(_MALFORMED)
        lines = header_lines(header for header in self._headers if header[0] != b"upgrade")
        head = b"%b %b HTTP/%b\r\n%b\r\n" % (method, self._target, version, lines)
        self._parser, self._unread = self._new_parser(), head + rest + self._unread
        return None

    def _refuse(self, reply: Reply) -> None:
        self._refusal, self._unread = self._refusal or reply, b""
        if (broken := self._arriving) and broken in self._unanswered:
            broken.end(is_whole=False)
            self._unanswered.pop()
        self._arriving = None

    def _on_receive(self, needs_consent: bool) -> None:
        if needs_consent and not self._is_done:
            self._transport.write(STATUS_LINES[100] + b"\r\n")
        self._advance()

    async def _answer(self, exchange: Exchange) -> None:
        try:
            reply = await exchange.reply()
        except Exception:
            logger.exception("a request failed")
            reply, exchange.keeps_alive = FAILURE, False
        if not self._is_done:
            self._unanswered.popleft()
            self._send(reply, exchange.keeps_alive)
            if self._unanswered or self._unread or self._refusal:
                self._advance()

    def _send(self, reply: Reply, keeps_alive: bool) -> None:
        transport, (status, lines, body), date = self._transport, reply, self._shared.date_line
        if transport.is_closing():
            return
        end = b"\r\n" if keeps_alive else b"connection: close\r\n\r\n"
        transport.write(b"".join((STATUS_LINES[status], date, lines, end, body)))
        self._since = monotonic()
        if keeps_alive:
            return
        self._is_done = True
        if self._is_in_request or self._unread:
            # Closing on unread bytes would reset the connection, and might lose the reply.
            transport.write_eof()
            transport.resume_reading()
            asyncio.get_running_loop().call_later(_LINGER_S, transport.close)
        else:
            transport.close()

    def _check_deadline(self) -> None:
        """Drops a client that has stalled, or has been idle for too long.

        One timer serves every time limit, since setting one for each request would be slow.
        """
        now, shared = monotonic(), self._shared
        allowed_s, unsent = shared.request_timeout_s, self._transport.get_write_buffer_size()
        if unsent:
            has_time_anew = unsent != self._unsent
        elif self._is_in_request and not self._is_held_up():
            has_time_anew = self._received >= _GOOD_PART_BYTES
        elif not (has_time_anew := bool(self._unanswered)):
            allowed_s = shared.keep_alive_s
        self._unsent = unsent
        if has_time_anew:
            self._since, self._received = now, 0
        if (left_s := self._since + allowed_s - now) <= 0:
            return self._transport.abort()
        wait_s = min(left_s, shared.request_timeout_s, shared.keep_alive_s)
        self._timer = asyncio.get_running_loop().call_later(wait_s, self._check_deadline)
        return None
