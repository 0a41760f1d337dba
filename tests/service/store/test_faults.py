"""A Redis that is unfit, full or hung, too much traffic, and being told to stop."""

import asyncio
import json
import re
import resource
import shutil
import signal
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

import pytest

from harness.processes import RedisServer, eventually, free_port, run
from propense.domain import limits
from tests.support.state import commands_to_rebuild

CHOOSE = {"experiment": "e"}


@pytest.fixture
def serving(redis_server, start_service):
    service = start_service("--redis-url", redis_server.url)
    service.put("e", arms=["a"], policy={"type": "linucb"})
    return service


@pytest.fixture
def start_redis(tmp_path):
    servers = []

    def start(*options):
        servers.append(RedisServer(tmp_path / "own-redis", *options))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-ttl"])
@pytest.mark.slow
def test_a_redis_that_may_evict_is_refused_even_without_config(start_redis, tmp_path, policy):
    settings = ["--maxmemory", "64mb", "--maxmemory-policy", policy]
    server = start_redis(*settings, "--rename-command", "CONFIG", "")
    for command in (["serve", "--port", 0], ["archive", "--logs", tmp_path]):
        result = run("propense", *command, "--redis-url", server.url)
        assert (result.returncode, f"maxmemory-policy {policy}" in result.stderr) == (1, True)


def test_a_redis_that_hides_its_settings_gets_a_warning(start_redis, start_service):
    server = start_redis("--rename-command", "CONFIG", "", "--rename-command", "INFO", "")
    service = start_service("--redis-url", server.url)
    warning = json.loads(service.output.read_text().splitlines()[0])
    assert (warning["level"], "maxmemory-policy" in warning["message"]) == ("warning", True)


def test_state_of_another_format_is_refused_by_name(redis_server):
    redis_server.client.set("propense:format", 4)
    result = run("propense", "serve", "--port", 0, "--redis-url", redis_server.url)
    assert (result.returncode, "format 4" in result.stderr) == (1, True)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_and_a_password(start_redis, start_service, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    files = ["--tls-key-file", key, "--tls-cert-file", certificate]
    server = start_redis("--tls-port", port, "--tls-auth-clients", "no", *files)
    server.client.config_set("requirepass", "p@ss word")

    url = f"rediss://:p%40ss%20word@127.0.0.1:{port}"
    service = start_service("--redis-url", f"{url}?ssl_ca_certs={certificate}")
    service.put("e", arms=["a"])
    assert service.choose("e")["arm"] == "a"
    assert "certificate" in run("propense", "serve", "--port", 0, "--redis-url", url).stderr


def test_a_full_redis_gets_no_partial_write_and_takes_rewards(redis_server, serving):
    decision = serving.choose("e")
    eventually(lambda: serving.get("e")["model"]["pulls"] == 1)
    redis_server.client.config_set("maxmemory", 1)

    def contents():
        return list(commands_to_rebuild(redis_server.client))

    before = contents()
    assert serving.http.post("/choose", json=CHOOSE | {"key": "k"}).status_code == 503
    assert contents() == before
    assert serving.http.get("/readyz").status_code == 200  # or no reward would reach it
    assert serving.reward(decision).json() == {"status": "recorded"}


def test_while_redis_hangs_the_excess_is_shed_and_the_rest_time_out(redis_server, serving):
    count = limits.IN_FLIGHT + 200
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * count), hard))
    body = json.dumps(CHOOSE).encode()
    request = b"POST /choose HTTP/1.0\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)

    async def flood():
        port = int(serving.url.rpartition(":")[2])
        streams = [await asyncio.open_connection("127.0.0.1", port) for _ in range(count)]
        for _, writer in streams:
            writer.write(request)
        replies = [await reader.read() for reader, _ in streams]
        for _, writer in streams:
            writer.close()
        return Counter(
            json.loads(reply.split(b"\r\n\r\n")[1])["error"]["code"] for reply in replies
        )

    redis_server.process.send_signal(signal.SIGSTOP)
    codes = asyncio.run(flood())
    assert codes.keys() == {"overloaded", "store_unavailable"}
    assert codes["store_unavailable"] >= limits.IN_FLIGHT
    assert serving.http.get("/readyz").status_code == 503
    redis_server.process.send_signal(signal.SIGCONT)
    assert serving.choose("e")["arm"] == "a"


def test_sigterm_lets_a_request_in_flight_finish(redis_server, serving):
    serving.choose("e")
    redis_server.client.client_pause(1200, all=False)
    with ThreadPoolExecutor() as pool:
        # The learner and then the worker come to wait for the pause to end.
        reply = pool.submit(serving.choose, "e", key="k")
        eventually(lambda: reply.done() or redis_server.client.info()["blocked_clients"] >= 2)
        serving.process.terminate()
        assert reply.result()["arm"] == "a"
    assert serving.process.wait() == 0


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux to cap a process")
def test_huge_and_deep_bodies_are_refused_under_a_memory_cap(serving):
    serving.choose("e")
    [worker] = serving.children("worker")
    data_kb = re.search(r"VmData:\s+(\d+)", Path(f"/proc/{worker}/status").read_text())[1]
    cap = 1024 * int(data_kb) + 200 * 2**20
    resource.prlimit(worker, resource.RLIMIT_DATA, (cap, cap))

    size = limits.BODY_BYTES - 100
    within_the_limit = [
        b"[" * size,
        b'{"context":' * (size // 11),
        b'{"arms":[' + b"{}," * (size // 3) + b"{}]}",
        b'{"arms":[' + (b"[" * 20 + b"]" * 20 + b",") * (size // 42) + b"[]]}",
        b'{"arms":[{' + b"".join(b'"%d":0,' % n for n in range(size // 11)) + b'"":0}]}',
    ]
    for method, path in [("POST", "/choose"), ("POST", "/reward"), ("PUT", "/experiments/e")]:
        for body in within_the_limit:
            assert serving.http.request(method, path, content=body).status_code == 422
        twice_the_room = repeat(b" " * 2**20, 400)
        assert serving.http.request(method, path, content=twice_the_room).status_code == 413
    assert serving.children("worker") == [worker]
    assert serving.choose("e")["arm"] == "a"
