"""States that must pass by themselves, or that the operator must be able to leave."""

import asyncio
import gc
import subprocess
import time
import weakref

import pytest

from harness.drills.proxy import RedisProxy
from harness.processes import BIN, RedisServer, eventually
from harness.traffic import log_rows, wait_for_rows
from propense.domain import limits
from propense.domain.experiment import ExperimentConfig
from propense.serving import snapshots
from propense.store.archiving import closed
from propense.store.experiments import versions
from propense.store.experiments.reading import read_experiment
from propense.store.redis.link import Link
from tests.support.archiving import archive


@pytest.fixture
def serving(redis_server, start_service):
    service = start_service("--redis-url", redis_server.url)
    service.put("e", arms=["a"], reward_window_s=1)
    return service


def on_link(redis_server, scenario):
    async def run():
        async with Link(redis_server.url) as link:
            return await scenario(link)

    return asyncio.run(run())


def test_changes_reach_workers_while_the_clock_is_behind(redis_server, serving):
    # This is what a clock that was set back by an hour leaves: time stands still at the seal.
    redis_server.client.hset("propense:{e}:meta", "sealed", int(time.time() + 3600) * 10**6)
    for arm in "bcd":
        serving.put("e", arms=[arm])
        assert serving.choose("e")["arm"] == arm


def test_counts_from_after_a_step_back_are_not_missed(redis_server, serving):
    async def scenario(link):
        redis_server.client.hset("propense:{e}:meta", "sealed", int(time.time() + 3600) * 10**6)
        before = await read_experiment(link, "e")
        redis_server.client.hdel("propense:{e}:meta", "sealed")
        serving.choose("e")
        return await read_experiment(link, "e", before)

    assert on_link(redis_server, scenario).arms["a"].pulls == 1


def test_a_primary_that_is_demoted_behind_one_name_is_left(redis_server, start_service, tmp_path):
    proxy, other = RedisProxy(redis_server.port), RedisServer(tmp_path / "other")
    try:
        service = start_service("--redis-url", proxy.url)
        service.put("e", arms=["a"])
        service.choose("e")
        redis_server.client.config_set("repl-diskless-sync-delay", 0)
        other.client.replicaof("127.0.0.1", redis_server.port)
        eventually(lambda: other.client.exists("propense:{e}:stats"))
        other.client.replicaof("no", "one")
        redis_server.client.replicaof("127.0.0.1", other.port)
        assert "propense_store_up 0" in service.http.get("/metrics").text

        proxy.redis_port = other.port  # Connections that are open still lead to the replica.
        assert service.choose("e")["arm"] == "a"
        assert "propense_store_up 1" in service.http.get("/metrics").text
    finally:
        proxy.close()
        other.kill()


def test_an_archiver_that_starts_before_redis_waits_for_it(redis_server, serving, tmp_path):
    serving.choose("e")
    redis_server.kill()
    command = [BIN / "propense", "archive", "--redis-url", redis_server.url, "--logs", tmp_path]
    with subprocess.Popen([*command, "--archive-interval=0.1"], stderr=subprocess.PIPE) as archiver:
        try:
            assert b"waiting for Redis" in archiver.stderr.readline()
            redis_server.start()
            assert len(wait_for_rows(tmp_path, "e", 1)) == 1
        finally:
            archiver.terminate()


def test_a_read_that_takes_long_ends_early_and_the_next_goes_on(
    redis_server, serving, tmp_path, monkeypatch
):
    monkeypatch.setattr(closed, "MAX_READ_S", 0)
    for _ in range(2):
        serving.choose("e")
        time.sleep(1.05)
    time.sleep(1)
    for rows in (1, 2):
        archive(redis_server.url, tmp_path)
        assert len(log_rows(tmp_path, "e")) == rows


def test_a_full_redis_allows_a_change_but_no_new_experiment(redis_server, serving):
    redis_server.client.config_set("maxmemory", 1)
    assert serving.http.patch("/experiments/e", json={"reward_window_s": 2}).status_code == 200
    assert serving.http.put("/experiments/new", json={}).status_code == 503


def test_a_stale_version_changes_nothing(service, name):
    path, stale = f"/experiments/{name}", {"if-match": '"7"'}
    assert service.http.put(path, json={}, headers=stale).status_code == 412
    assert not service.redis.sismember("propense:experiments", name)
    service.put(name, arms=["a"])
    assert service.http.delete(path, headers=stale).status_code == 412
    assert service.http.delete(path, headers={"if-match": '"1"'}).status_code == 204


def test_a_range_that_leaves_out_what_was_earned_is_refused(service, name):
    service.put(name, arms=["a"], reward_range=[0, 100])
    service.reward(service.choose(name), reward=40)
    refused = service.http.patch(f"/experiments/{name}", json={"reward_range": [0, 1]})
    assert (refused.status_code, "has earned 40" in refused.text) == (409, True)
    assert service.put(name, arms=["a"], reward_range=[0, 50])["arms"][0]["mean"] == 40


def test_versions_are_bounded_in_bytes(redis_server, monkeypatch):
    async def scenario(link):
        for number, length in enumerate([3000] * 30 + [100] * 5):
            if number == 8:  # as after changes by a release that kept no total
                redis_server.client.hdel("propense:{e}:meta", "sized", "size")
            config = ExperimentConfig(notes={"n": number, "text": "x" * length})
            await versions.put_experiment(link, "e", config, "put")

    monkeypatch.setattr(limits, "VERSION_BYTES", 50_000)
    on_link(redis_server, scenario)
    kept = redis_server.client.hgetall("propense:{e}:versions")
    assert 50_000 - 3500 < sum(map(len, kept.values())) <= 50_000
    assert sorted(map(int, kept)) == list(range(36 - len(kept), 36))


def test_a_worker_forgets_an_experiment_that_gets_no_requests(redis_server, monkeypatch):
    async def scenario(link):
        await versions.put_experiment(link, "e", ExperimentConfig(arms=["a"]), "put")
        kept = snapshots.Snapshots(link)
        snapshot = weakref.ref(await kept.refresh("e"))
        assert snapshot()
        await asyncio.sleep(0.5)
        gc.collect()
        return snapshot()

    monkeypatch.setattr(snapshots, "_IDLE_S", 0.1)
    assert on_link(redis_server, scenario) is None
