"""Stands before Redis, as a name that can move, a slow link, or a connection that is cut."""

import socket
import threading
import time
from contextlib import suppress

import hiredis


class RedisProxy:
    def __init__(self, redis_port: int, counts_arguments: bool = False) -> None:
        self.redis_port = redis_port  # for new connections
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self.replies_to_drop = 0  # each by cutting its connection, after the write was applied
        self.delay_s = 0.0  # before each piece of a request is passed on
        self._counts_arguments, self.most_arguments = counts_arguments, 0
        self.close = self._listener.close
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while self._listener.fileno() >= 0:
            with suppress(OSError):
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self.redis_port))
                for pair in ((client, server, False), (server, client, True)):
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()
            client = None

    def _carry(self, source: socket.socket, target: socket.socket, replies: bool) -> None:
        commands = hiredis.Reader()
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                # Decisions and rewards are answered with arrays; a handshake is not.
                if replies and self.replies_to_drop > 0 and data.startswith(b"*"):
                    self.replies_to_drop -= 1
                    break
                if not replies and self._counts_arguments:
                    commands.feed(data)
                    while command := commands.gets():
                        self.most_arguments = max(self.most_arguments, len(command))
                if not replies and self.delay_s:
                    time.sleep(self.delay_s)
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
