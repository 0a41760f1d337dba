"""What proxies, load balancers and other HTTP clients do to a connection."""

import json
import re
import resource
import select
import socket
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from harness.processes import KEYS, Service, eventually
from propense.domain import limits

pytestmark = pytest.mark.slow
H2C = b"connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAEAAEAA\r\n"


def connect(service):
    return closing(socket.create_connection(("127.0.0.1", int(service.url.split(":")[2])), 20))


def until_closed(connection):
    return b"".join(iter(lambda: connection.recv(65_536), b""))


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_of_http_2_changes_nothing(service, name, chunked):
    service.put(name, arms=["a"])
    body = json.dumps({"experiment": name}).encode()
    rest = b"content-length: %d\r\n\r\n%b" % (len(body), body)
    if chunked:
        rest = b"transfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    start = b"POST /choose HTTP/1.1\r\nhost: localhost\r\n"
    with connect(service) as connection:
        connection.sendall(2 * (start + H2C + rest) + start + b"connection: close\r\n" + rest)
        assert until_closed(connection).count(b"200 OK") == 3
    assert service.get(name)["decisions"] == 3


def test_a_reply_is_the_same_with_asgi_and_without(service, name):
    """A query takes a request the ordinary way."""
    service.put(name, arms=["a"])
    for path, body in [
        ("/choose", {"experiment": name, "key": "k"}),
        ("/choose", {"experiment": name, "arms": 3}),
        ("/reward", {"decision_id": "unknown"}),
        (f"/loops/{name}/personalizer/v1.0/events/k/activate", {}),
        (f"/ofrep/v1/evaluate/flags/{name}-absent", {}),
    ]:
        replies = [service.http.post(path + query, json=body) for query in ("", "?x")]
        short, usual = ((r.status_code, r.content, dict(r.headers) | {"date": ""}) for r in replies)
        assert short == usual


def test_pipelined_requests_are_answered_in_order(service, name):
    service.put(name, arms=["a", "b", "c"])
    bodies = [json.dumps({"experiment": name, "arms": [arm]}).encode() for arm in "abc"]
    head = b"POST /choose HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % len(
        bodies[0]
    )
    last = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"
    with connect(service) as connection:
        connection.sendall(head + bodies[0][:5])
        time.sleep(0.05)
        connection.sendall(bodies[0][5:] + head + bodies[1] + head + bodies[2] + last)
        found = re.findall(rb'"(?:arm|status)":"(\w+)"', until_closed(connection))
    assert found == [b"a", b"b", b"c", b"ok"]


def test_connect_is_refused_and_probes_take_head(service):
    with connect(service) as connection:
        connection.sendall(b"CONNECT localhost:1 HTTP/1.1\r\n\r\n")
        assert until_closed(connection).startswith(b"HTTP/1.1 400")
    assert [service.http.head(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_half_sent_bodies_are_bounded(service, name):
    service.put(name, arms=["a"])
    size = limits.BODY_BYTES - 1
    start = b"POST /choose HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (size + 1, b" " * size)
    with ExitStack() as stack:
        # Enough for at least one of the two workers to have too many.
        count = 2 * limits.IN_FLIGHT_BYTES // size + 8
        connections = [stack.enter_context(connect(service)) for _ in range(count)]
        for connection in connections:
            connection.sendall(start)
        assert select.select(connections, [], [], 20)[0][0].recv(100).startswith(b"HTTP/1.1 503")
        assert service.choose(name)["arm"] == "a"
    padded = json.dumps({"experiment": name}) + " " * 10**6
    eventually(lambda: service.http.post("/choose", content=padded).status_code == 200)


def test_a_client_that_stalls_is_dropped_and_an_idle_one_is_kept(start_service):
    service = start_service("--request-timeout", 0.5, "--keep-alive", 60)
    whole = b"GET /healthz HTTP/1.1\r\n\r\n"
    stalls = [b"", b"POST /cho", b"POST /choose HTTP/1.1\r\ncontent-length: 9\r\n\r\n{"]
    with connect(service) as idle:
        idle.sendall(whole)
        for stall in stalls:
            with connect(service) as connection:
                connection.sendall(stall)
                assert until_closed(connection) == b""
        idle.sendall(whole)
        time.sleep(0.2)
        idle.sendall(b"\r\n")  # which starts no request, and must not keep it open for ever
        assert until_closed(idle).count(b"200 OK") == 2


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """A service with keys and short time limits, whose worker dies if it grows by 50 MB."""
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux to cap a process")
    options = "--request-timeout", 1, "--keep-alive", 60
    service = Service(tmp_path_factory.mktemp("capped"), *options, **KEYS)
    service.http.get("/openapi.json")
    [worker] = service.children("worker")
    data_kb = re.search(r"VmData:\s+(\d+)", Path(f"/proc/{worker}/status").read_text())[1]
    resource.prlimit(worker, resource.RLIMIT_DATA, (1024 * int(data_kb) + 50 * 2**20,) * 2)
    yield service
    assert service.children("worker") == [worker]
    service.stop()
    assert '"exception"' not in service.output.read_text()


def head_of(size):
    start = b"GET /healthz HTTP/1.1\r\nconnection: close\r\nx: "
    return start + b"x" * (size - len(start) - 4) + b"\r\n\r\n"


@pytest.mark.parametrize(
    ("size", "status"), [(limits.HEAD_BYTES, b"200"), (limits.HEAD_BYTES + 100, b"431")]
)
def test_a_head_may_be_as_large_as_the_limit(capped, size, status):
    with connect(capped) as connection:
        connection.sendall(head_of(size))
        assert until_closed(connection).split()[1] == status


@pytest.mark.parametrize(
    ("start", "part"),
    [
        (b"GET /", b"x"),
        (b"GET / HTTP/1.1\r\nx", b"x"),
        (b"GET / HTTP/1.1\r\nx: ", b"x"),
        (b"GET / HTTP/1.1\r\n", b"x: x\r\n"),
        (b"", b"\r\n"),
        (b"POST /choose HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\nx: ", b"x"),
    ],
    ids=["target", "name", "value", "headers", "blank lines", "trailer"],
)
def test_an_endless_head_is_refused(capped, start, part):
    with connect(capped) as connection:
        connection.sendall(start)
        with suppress(ConnectionError):
            for _ in range(100):
                connection.sendall(part * (2**20 // len(part)))
        assert re.match(rb"HTTP/1.1 4(31|01)", connection.recv(100))
    assert capped.http.get("/healthz").is_success


def test_a_client_that_never_reads_is_no_longer_read_and_is_then_dropped(capped):
    requests, sent = b"GET /openapi.json HTTP/1.1\r\n\r\n" * 1000, 0
    with connect(capped) as connection, pytest.raises(ConnectionError):  # noqa: PT012
        while sent < 2_000_000:
            connection.sendall(requests)
            sent += 1000
    assert sent < 1_000_000  # as many as the two sockets' buffers hold


def test_many_pipelined_requests_are_all_answered(capped):
    last = b"GET /healthz HTTP/1.1\r\nconnection: close\r\n\r\n"
    with connect(capped) as connection:
        connection.sendall(b"GET /absent HTTP/1.1\r\n\r\n" * 3000 + last)
        replies = until_closed(connection)
    assert (replies.count(b"HTTP/1.1 401"), replies.count(b"HTTP/1.1 200")) == (3000, 1)


def test_a_connection_lasts_after_a_refusal_that_came_before_the_body(capped):
    with connect(capped) as connection:
        connection.sendall(b"POST /choose HTTP/1.1\r\ncontent-length: 2\r\n\r\n")
        assert connection.recv(1000).startswith(b"HTTP/1.1 401")
        connection.sendall(b"{}")
        time.sleep(2.5)
        connection.sendall(head_of(100))
        assert until_closed(connection).startswith(b"HTTP/1.1 200")


def test_a_client_that_asks_before_it_sends_its_body(service, name):
    service.put(name, arms=["a"])
    body = json.dumps({"experiment": name}).encode()
    head = b"POST /choose HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: %d\r\n" % len(body)
    with connect(service) as connection:
        connection.sendall(head + b"\r\n")
        assert connection.recv(1000) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert connection.recv(1000).startswith(b"HTTP/1.1 200")
        connection.sendall(head + b"origin: null\r\n\r\n")
        assert until_closed(connection).startswith(b"HTTP/1.1 403")


@pytest.mark.parametrize(
    "broken",
    [
        b"nonsense\r\n\r\n",
        b"GET /\xff HTTP/1.1\r\n\r\n",
        b"POST /choose HTTP/1.1\r\ncontent-length: 2\r\ntransfer-encoding: chunked\r\n\r\n",
        b"POST /choose HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n1\r\n{\r\nzz\r\n",
    ],
)
def test_a_malformed_request_ends_the_connection_after_earlier_ones_are_answered(service, broken):
    with connect(service) as connection:
        connection.sendall(b"GET /readyz HTTP/1.1\r\n\r\n" + broken + head_of(100))
        assert re.findall(rb"HTTP/1.1 (\d+)", until_closed(connection)) == [b"200", b"400"]
