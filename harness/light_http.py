"""An HTTP client that is light enough to load a server from Python."""

import asyncio
import json
from urllib.parse import urlsplit


class Connection(asyncio.Protocol):
    """Kept alive, with one request at a time. Any failure is a ConnectionError."""

    def __init__(self) -> None:
        self._received = b""
        self._reply: asyncio.Future[tuple[int, bytes]] | None = None

    @classmethod
    async def to(cls, url: str) -> "Connection":
        address, loop = urlsplit(url), asyncio.get_running_loop()
        return (await loop.create_connection(cls, address.hostname, address.port))[1]

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.close = transport.abort

    def post(self, path: bytes, body: object) -> "asyncio.Future[tuple[int, bytes]]":
        if self._transport.is_closing():
            raise ConnectionResetError
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._reply = asyncio.get_running_loop().create_future()
        self._transport.write(
            b"POST %b HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
            b"content-length: %d\r\n\r\n%b" % (path, len(content), content)
        )
        return self._reply

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, _, body = self._received.partition(b"\r\n\r\n")
        if body and len(body) >= int(head.partition(b"content-length: ")[2].split(b"\r")[0]):
            self._received = b""
            if not self._reply.done():
                self._reply.set_result((int(head[9:12]), body))

    def connection_lost(self, _: Exception | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(ConnectionResetError())
