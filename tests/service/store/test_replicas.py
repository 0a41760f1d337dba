"""Waiting for Redis's replicas without being asked, and going on without one."""

import asyncio
import signal
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from redis import Redis

from harness.drills.stores import REPLICATED, cut_off, failover
from harness.processes import RedisServer, eventually
from propense.domain.errors import StoreUnavailableError
from propense.store.redis import replicas
from propense.store.redis.link import Link
from propense.store.redis.topology import FailoverRisk, _risk_in_cluster


@pytest.fixture
def replicated(tmp_path):
    """Starts a primary with so many replicas."""

    def start(count):
        servers = [RedisServer(tmp_path / f"{n}", *REPLICATED) for n in range(count + 1)]
        for server in servers:
            stack.callback(server.kill)
        for server in servers[1:]:
            server.client.replicaof("127.0.0.1", servers[0].port)
        servers[0].client.set("start", 1)
        eventually(lambda: servers[0].client.wait(count, 100) == count)
        return servers

    with ExitStack() as stack:
        yield start


def on_link(url, scenario, **settings):
    async def run():
        async with Link(url, **settings) as link:
            await scenario(lambda within_s=30: link.one(("INCR", "propense:n"), within_s, True))

    asyncio.run(run())


@pytest.mark.parametrize("acl", [(), ("-@dangerous",)], ids=["INFO", "no INFO"])
@pytest.mark.slow
def test_the_last_replica_is_waited_for_but_not_for_ever(replicated, monkeypatch, caplog, acl):
    async def scenario(write):
        for _ in range(5):
            await write()
            await asyncio.sleep(0.3)  # so that a survey has found the replica
        cut_off(primary)
        with pytest.raises(StoreUnavailableError):
            await write(within_s=1.5)
        assert not caplog.text
        await write()

    monkeypatch.setitem(replicas.PATIENCE_S, FailoverRisk.UNKNOWN, 4)
    primary, replica = replicated(1)
    primary.client.execute_command("ACL", "SETUSER", "app", "on", ">p", "~*", "+@all", *acl)
    on_link(primary.url.replace("//", "//app:p@"), scenario)
    assert replica.client.get("propense:n") == b"5"
    assert "only 0 of the 1 replicas" in caplog.text


@pytest.mark.parametrize("setting", [0, 1])
@pytest.mark.slow
def test_a_number_is_kept_to(replicated, monkeypatch, setting):
    async def scenario(write):
        await write()
        cut_off(primary)
        if setting:
            with pytest.raises(StoreUnavailableError):
                await write(within_s=2.5)
        else:
            await write(within_s=0.9)

    monkeypatch.setitem(replicas.PATIENCE_S, FailoverRisk.UNKNOWN, 0)
    primary, _ = replicated(1)
    on_link(primary.url, scenario, wait_replicas=setting)


def test_one_of_two_that_hangs_is_left_loudly_and_then_waited_for_again(replicated, start_service):
    primary, steady, hanging = replicated(2)
    service = start_service("--redis-url", primary.url)
    service.put("e", arms=["a"])
    hanging.process.send_signal(signal.SIGSTOP)
    for _ in range(20):
        service.choose("e")
    assert steady.client.hget("propense:{e}:meta", "decisions") == b"20"
    assert "only 1 of the 2 replicas" in service.output.read_text()
    assert [one["code"] for one in service.get("e")["trouble"]] == ["replicas_missing"]
    gauge = f'propense_redis_replicas_missing{{server="127.0.0.1:{primary.port}"}} 1.0'
    assert gauge in service.http.get("/metrics").text

    hanging.process.send_signal(signal.SIGCONT)
    eventually(lambda: service.choose("e") and "replicas again" in service.output.read_text())


@pytest.mark.slow
def test_sentinel_says_whether_a_silent_replica_could_be_promoted(
    replicated, tmp_path, monkeypatch
):
    async def scenario(write):
        with pytest.raises(StoreUnavailableError):
            await write(within_s=2.5)
        replica.kill()
        await write(within_s=10)

    monkeypatch.setitem(replicas.PATIENCE_S, FailoverRisk.REPLICA_ALIVE, 60)
    primary, replica = replicated(1)
    settings = f"sentinel monitor main 127.0.0.1 {primary.port} 1\n"
    sentinel = RedisServer(tmp_path / "sentinel", sentinel=settings)
    try:
        eventually(lambda: "slave" in [r["flags"] for r in sentinel.client.sentinel_slaves("main")])
        cut_off(primary)  # before the link has ever seen it
        on_link(f"redis+sentinel://127.0.0.1:{sentinel.port}/main", scenario)
    finally:
        sentinel.kill()


@pytest.mark.parametrize(
    ("ping_sent", "link", "failover_risk"),
    [
        (0, "connected", FailoverRisk.REPLICA_ALIVE),
        (0, "disconnected", FailoverRisk.NO_REPLICA_ALIVE),
        (17, "disconnected", FailoverRisk.CUT_OFF),
    ],
)
def test_a_primarys_risk_in_its_cluster(ping_sent, link, failover_risk):
    listing = [
        "a h:1@2 myself,master - 0 0 1 connected 0-9",
        f"b h:3@4 master - {ping_sent} 9 2 connected 10-19",
        f"c h:5@6 master - {ping_sent} 9 3 connected 20-16383",
        f"d h:7@8 slave a 0 9 1 {link}",
        "e h:9@10 slave b 0 9 2 connected",
    ]
    assert _risk_in_cluster("\n".join(listing)) == failover_risk


@pytest.mark.slow
def test_a_primary_that_is_demoted_during_the_wait_acknowledges_nothing(replicated):
    async def scenario(write):
        await write()
        cut_off(primary)
        writing = asyncio.ensure_future(write(within_s=2))
        await asyncio.to_thread(eventually, lambda: primary.client.info()["blocked_clients"])
        primary.client.replicaof("127.0.0.1", replica.port)
        with pytest.raises(StoreUnavailableError):
            await writing

    primary, replica = replicated(1)
    on_link(primary.url, scenario)


def listing(*lags_s):
    """A server's reply to INFO, where its replicas have been silent for so long."""
    lines = [f"slave{n}:state=online,offset=0,lag={lag_s}" for n, lag_s in enumerate(lags_s)]
    return "\n".join(lines).encode()


@pytest.mark.parametrize(
    ("lags_s", "confirmed", "failover_risk", "is_kept"),
    [
        ((0, 0), 1, FailoverRisk.REPLICA_ALIVE, True),
        ((0, 0), 1, FailoverRisk.CUT_OFF, False),
        ((5,), 0, FailoverRisk.UNKNOWN, False),
        ((), 0, FailoverRisk.CUT_OFF, False),
    ],
)
def test_a_first_write_that_is_short_of_replicas(lags_s, confirmed, failover_risk, is_kept):
    async def scenario():
        watch = replicas.Replicas(
            "auto",
            lambda *_: asyncio.sleep(0, listing(*lags_s)),
            lambda _: asyncio.sleep(0, failover_risk),
        )
        wanted, _ = await watch.wanted("primary")
        return await watch.are_enough("primary", wanted, confirmed)

    assert asyncio.run(scenario()) == is_kept


@pytest.mark.parametrize(("later", "is_kept"), [(listing(2), False), (listing(), True)])
def test_an_earlier_fault_counts_only_if_it_may_have_lasted(monkeypatch, later, is_kept):
    async def scenario():
        replies = iter([listing(0), later])
        watch = replicas.Replicas(
            "auto",
            lambda *_: asyncio.sleep(0, next(replies)),
            lambda _: asyncio.sleep(0, FailoverRisk.UNKNOWN),
        )
        kept = []
        for now in (100, 200):
            clock.now = now
            kept.append(await watch.are_enough("primary", (await watch.wanted("primary"))[0], 0))
        return kept

    clock = SimpleNamespace(monotonic=lambda: clock.now)
    monkeypatch.setattr(replicas, "time", clock)
    assert asyncio.run(scenario()) == [False, is_kept]


@pytest.mark.slow
def test_a_cluster_that_will_not_list_its_slots_is_waited_for_on_every_shard(tmp_path):
    async def scenario(url):
        async with Link(url) as link:
            return [await link.one(("SET", tag, 1), 10, durable=True) for tag in "abcdef"]

    with ExitStack() as stack:
        nodes = failover(stack, tmp_path, [])[0].removeprefix("redis://").split(",")
        for node in nodes:
            with Redis.from_url(f"redis://{node}") as redis:
                redis.execute_command("ACL", "SETUSER", "default", "-cluster")
        for seed in nodes[:3]:
            assert asyncio.run(scenario(f"redis://{seed}")) == [b"OK"] * 6
