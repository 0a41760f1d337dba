"""The client when the service is stopped, hung or cut off."""

import asyncio
import json
import os
import signal
import socketserver
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from harness.processes import eventually, free_port
from propense import AsyncClient, Client, ServiceError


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
        assert (choice.arm, choice.fell_back, choice.reason) == ("safe", True, "unreachable")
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


@pytest.mark.parametrize("start", [b"content-length: 3000\r\n\r\n", b"endless-header:"])
def test_a_trickling_reply_does_not_outlast_the_deadline(start):
    def trickle(socket, _):
        socket.sendall(b"HTTP/1.1 200 \r\n" + start)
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
        assert client.choose("e", fallback="safe").reason == "bad_reply"
    assert len(asked) == attempts


def test_a_lookup_that_hangs_does_not_outlast_the_deadline(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: released.wait(60) and [])
    with Client("http://localhost:1", deadline_s=0.05) as client:
        assert client.choose("e", fallback="safe").reason == "timeout"
    released.set()


@contextmanager
def stopped(service):
    [worker] = service.children("worker")
    os.kill(worker, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(worker, signal.SIGCONT)


GREEN_THREADS = """
from gevent import monkey
monkey.patch_all()
import gevent, sys
from propense import Client

client = Client(sys.argv[1])
for deadline_s in sys.stdin:
    call = lambda: client.choose("e", fallback="safe", deadline_s=float(deadline_s))
    done = gevent.joinall([gevent.spawn(call) for _ in range(150)], raise_error=True)
    print(*{one.value.reason or one.value.arm for one in done}, flush=True)
"""


def test_many_callers_of_every_kind_outlast_a_stall_and_recover(start_service):
    service = start_service()
    service.put("e", arms=["a"])
    url = service.url.replace("127.0.0.1", "localhost")
    blocking, asynchronous = Client(url), AsyncClient(url)

    def outcomes(deadline_s):
        def choose(client):
            return client.choose("e", fallback="safe", deadline_s=deadline_s)

        async def from_tasks():
            return await asyncio.gather(*map(choose, [asynchronous] * 150))

        print(deadline_s, file=green.stdin, flush=True)
        choices = [*threads.map(choose, [blocking] * 150), *loop.run(from_tasks())]
        return {one.reason or one.arm for one in choices}.union(green.stdout.readline().split())

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        ThreadPoolExecutor(150) as threads,
        asyncio.Runner() as loop,
        subprocess.Popen([sys.executable, "-c", GREEN_THREADS, url], **pipes) as green,
    ):
        assert outcomes(60) == {"a"}
        with stopped(service):
            for deadline_s in (0.001, 0.02, 0.2):  # which end calls at different steps
                assert outcomes(deadline_s) == {"timeout"}
        assert outcomes(60) == {"a"}
        loop.run(asynchronous.aclose())
    blocking.close()


FORKS = """
import os, signal, sys, threading
from propense import Client

sys.setswitchinterval(1e-6)
client = Client(sys.argv[1], deadline_s=60)

def keep_choosing():
    while True:
        client.choose(sys.argv[2])

for _ in range(4):
    threading.Thread(target=keep_choosing, daemon=True).start()
for _ in range(30):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(client.choose(sys.argv[2], fallback="safe").fell_back)
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""


def test_a_child_that_is_forked_while_other_threads_choose_chooses_too(service, name):
    service.put(name, arms=["a"])
    program = subprocess.run([sys.executable, "-c", FORKS, service.url, name], capture_output=True)
    assert (program.returncode, b"Traceback" in program.stderr) == (0, False)


def test_the_caller_says_whether_to_use_a_proxy(service, name, monkeypatch):
    def reason(url, **options):
        with Client(url, deadline_s=30, **options) as client:
            return client.choose(name, fallback="safe").reason

    service.put(name, arms=["a"])
    refusal = reply(403, b'{"error": {"code": "proxied", "message": ""}}')
    with answering(lambda socket, _: socket.sendall(refusal)) as proxy:
        for variable in ("no_proxy", "NO_PROXY", "http_proxy"):
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("HTTP_PROXY", proxy)
        # This spelling reaches the same socket, but is not known to be loopback.
        elsewhere = service.url.replace("127.0.0.1", "127.1")
        assert [reason(service.url), reason(service.url, proxy=proxy)] == [None, "proxied"]
        assert [reason(elsewhere), reason(elsewhere, proxy=False)] == ["proxied", None]


def test_refusals_that_a_fallback_hides_are_counted_and_shown(service, name):
    service.put(name, arms=["a"])
    wrong = {"context": {"age": float("nan")}, "fallback": "safe"}
    with Client(service.url, deadline_s=30) as client:
        choices = [client.choose(name, **wrong), *client.choose_many([wrong] * 4, experiment=name)]
        assert {choice.reason for choice in choices} == {"invalid_request"}
        assert client.choose("made-up", fallback="safe").reason == "unknown_experiment"
    [trouble] = eventually(lambda: service.get(name)["trouble"])
    assert (trouble["code"], "context.age" in trouble["message"]) == ("requests_refused", True)
    series = [
        f'propense_refusals_total{{code="invalid_request",experiment="{name}"}} 5',
        'propense_refusals_total{code="unknown_experiment",experiment=""',
    ]
    eventually(lambda: all(one in service.http.get("/metrics").text for one in series))


@contextmanager
def socks_proxy(greeting=b"\x05\x00"):
    """The URL of a SOCKS 5 proxy that answers each request itself, with the host that it is for."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(greeting)
            if head := self.rfile.read(5):
                host = self.rfile.read(head[4] + 2)[:-2].decode()
                self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
                list(iter(self.rfile.readline, b"\r\n"))
                self.wfile.write(reply(200, json.dumps({"experiments": [host]}).encode()))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"socks5://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def test_a_socks_proxy():
    url = "http://propense.invalid"
    with socks_proxy() as proxy:
        assert Client(url, proxy=proxy).experiments() == ["propense.invalid"]
        assert asyncio.run(AsyncClient(url, proxy=proxy).experiments()) == ["propense.invalid"]
    with socks_proxy(greeting=b"no") as proxy:
        assert Client(url, proxy=proxy).choose("e", fallback="safe").reason == "unreachable"
