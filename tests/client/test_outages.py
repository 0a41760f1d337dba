"""The client when the service is stopped, hung or cut off."""

import json
import os
import signal
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from propense import Client, ServiceError
from tests.support.processes import free_port


@contextmanager
def answering(answer):
    """The URL of a server that calls `answer(socket, body)` for each request, and hangs up."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            lines = list(iter(self.rfile.readline, b"\r\n"))
            length = next(int(x.split()[1]) for x in lines if b"content-length" in x.lower())
            with suppress(OSError):
                answer(self.request, json.loads(self.rfile.read(length)))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def reply(status, body, header=b""):
    head = b"HTTP/1.1 %d \r\nconnection: close\r\n%bcontent-length: %d\r\n\r\n"
    return head % (status, header, len(body)) + body


def test_a_stopped_service():
    with Client(f"http://127.0.0.1:{free_port()}") as client:
        choice = client.choose("e", fallback="safe")
        assert (choice.arm, choice.fell_back) == ("safe", True)
        assert "cannot reach Propense" in choice.error
        assert client.reward(choice) == "skipped"
        assert client.reward("e.1") == "unavailable"
        with pytest.raises(ServiceError, match="cannot reach"):
            client.choose("e")


def test_a_hung_service_and_its_recovery(start_service):
    service = start_service()
    service.put("e", arms=["a"])
    [worker] = service.children("worker")
    with Client(service.url, deadline_s=30) as client:
        earlier = client.choose("e")
        os.kill(worker, signal.SIGSTOP)
        try:
            # The worker resumes only after these return, so it is the deadline that ends them.
            choice = client.choose("e", fallback="safe", deadline_s=0.05)
            assert client.reward(earlier, deadline_s=0.05) == "unavailable"
        finally:
            os.kill(worker, signal.SIGCONT)
        assert (choice.arm, choice.error) == ("safe", "Propense did not answer within 0.05 s")
        assert client.choose("e", fallback="safe").arm == "a"


def test_a_trickling_reply_does_not_outlast_the_deadline():
    def trickle(socket, _):
        socket.sendall(b"HTTP/1.1 200 \r\ncontent-length: 3000\r\n\r\n")
        for _ in range(3000):
            socket.sendall(b" ")
            time.sleep(0.01)

    with answering(trickle) as url, Client(url, deadline_s=0.1) as client:
        assert "within 0.1 s" in client.choose("e", fallback="safe").error


def test_a_lost_reply_is_retried_and_decides_once(service, name):
    service.put(name, arms=["a", "b"])
    replies = []

    def lose_two(socket, body):
        replies.append(service.http.post("/choose", json=body))
        if len(replies) > 2:
            socket.sendall(reply(200, replies[-1].content))

    with answering(lose_two) as url, Client(url, deadline_s=30) as client:
        assert client.choose(name).decision_id == replies[0].json()["decision_id"]
    assert service.get(name)["decisions"] == 1


@pytest.mark.parametrize(
    ("sent", "attempts"),
    [
        (reply(502, b"<html>Bad gateway"), 4),
        (reply(503, b"", b"retry-after: 60\r\n"), 1),
        (reply(404, b"<html>Not found"), 1),
        (reply(200, b"<html>Sign in"), 1),
        (reply(200, b"[]"), 1),
    ],
)
def test_replies_from_something_else(sent, attempts):
    asked = []

    def answer(socket, body):
        asked.append(body)
        socket.sendall(sent)

    with answering(answer) as url, Client(url, deadline_s=30) as client:
        assert client.choose("e", fallback="safe").fell_back
    assert len(asked) == attempts
