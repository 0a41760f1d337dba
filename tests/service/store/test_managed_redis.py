"""The limits that managed Redis services publish, reproduced on local servers."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.drills.proxy import RedisProxy
from harness.processes import RedisServer, eventually, free_port, self_signed
from harness.traffic import log_rows
from propense.domain.errors import StoreUnavailableError
from propense.domain.experiment import ExperimentConfig
from propense.store import keys
from propense.store.archiving import closed
from propense.store.checks import check_server
from propense.store.experiments import versions
from propense.store.redis.link import Link
from propense.store.redis.script import MOST_ARGUMENTS
from tests.support.archiving import archive


@pytest.fixture
def shards(tmp_path):
    """Two, which announce their IP and have a certificate for `localhost` alone."""
    key, certificate = self_signed(tmp_path)
    tls = ["--tls-key-file", key, "--tls-cert-file", certificate, "--tls-ca-cert-file", certificate]
    tls += ["--tls-auth-clients", "no", "--tls-cluster", "yes"]
    servers = []
    for slots in ((0, 8191), (8192, 16383)):
        port, bus = free_port(), free_port()
        options = "--tls-port", port, "--cluster-enabled", "yes", "--cluster-port", bus
        server = RedisServer(tmp_path / str(port), *tls, *options)
        server.tls_port, server.bus, server.authority = port, bus, f"ssl_ca_certs={certificate}"
        server.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        servers.append(server)
    servers[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", port, bus)
    for server in servers:
        eventually(lambda s=server: b"state:ok" in s.client.execute_command("CLUSTER", "INFO"))
    yield servers
    for server in servers:
        server.kill()


def create_on_both_shards(url):
    async def scenario():
        async with Link(url) as link:
            await check_server(link)
            for name in "abcdef":
                await versions.put_experiment(link, name, ExperimentConfig(), "put")

    asyncio.run(scenario())


@pytest.mark.slow
def test_a_cluster_over_tls_and_under_a_narrow_acl(shards, caplog):
    first = shards[0]
    for shard in shards:
        rules = "on", ">secret", "~propense:*", "+@all", "-@dangerous", "-cluster"
        shard.client.execute_command("ACL", "SETUSER", "narrow", *rules)
    create_on_both_shards(f"rediss://narrow:secret@localhost:{first.tls_port}?{first.authority}")
    assert all(shard.client.keys("*:meta") for shard in shards)
    assert "it refuses INFO" in caplog.text

    create_on_both_shards(f"rediss://localhost:{first.tls_port}?{first.authority}")

    async def by_another_name():
        async with Link(f"rediss://127.0.0.1:{first.tls_port}?{first.authority}") as link:
            await link.one(("GET", keys.FORMAT), within_s=0.5)

    with pytest.raises(StoreUnavailableError, match="certificate"):
        asyncio.run(by_another_name())


def test_no_command_has_too_many_arguments(redis_server, start_service):
    proxy, arms = RedisProxy(redis_server.port, counts_arguments=True), [*map(str, range(4500))]
    service = start_service("--redis-url", proxy.url)
    counts = {arm: {"pulls": 2, "reward_sum": 1} for arm in arms}
    report = service.put("e", initial_counts=counts, forget_arms_after_s=1, reward_window_s=1)
    assert {(arm["pulls"], arm["reward_sum"]) for arm in report["arms"]} == {(2, 1)}
    service.choose("e", arms=arms)
    time.sleep(0.2)
    # On a busy machine some of these may close before they are stored, which is beside the point.
    bodies = [{"experiment": "e", "arms": [arm, "x"], "slots": 2, "key": arm} for arm in arms]
    service.http.post("/choose/batch", json={"requests": bodies[:1000]}).raise_for_status()
    eventually(lambda: not redis_server.client.exists("propense:{e}:stats"))
    proxy.close()
    assert 1000 < proxy.most_arguments <= MOST_ARGUMENTS


def test_two_archivers_on_a_slow_link_catch_up(redis_server, start_service, tmp_path, monkeypatch):
    service, buckets = start_service("--redis-url", redis_server.url), 60
    for number in range(buckets):  # Each window puts its decision in another second.
        service.put("e", arms=["a"], reward_window_s=100 + 2 * number)
        service.choose("e")
    redis_server.client.hset("propense:{e}:meta", "sealed", int(time.time() + 1000) * 10**6)
    # The whole backlog takes over two leases to read.
    monkeypatch.setattr(closed, "LEASE_US", 1_000_000)
    monkeypatch.setattr(closed, "MAX_READ_S", 0.3)
    proxy, give_up = RedisProxy(redis_server.port), time.monotonic() + 60
    proxy.delay_s = 0.04

    def work(_):
        while redis_server.client.exists("propense:{e}:closing") and time.monotonic() < give_up:
            archive(proxy.url, tmp_path)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(2)))
    proxy.close()
    ids = [row["decision_id"] for row in log_rows(tmp_path, "e")]
    assert len(ids) == len(set(ids)) == buckets
