"""As Redis fills, new work is refused first, and the largest experiment's before the others'."""

import os
import signal

import pytest

from harness.models import random_model
from harness.processes import REDIS_ROLE, eventually
from harness.traffic import wait_for_rows
from propense.store.redis import private_server
from propense_policies.trained.model import dump_model
from tests.support.archiving import archive

WIDE = {"context": {"text": "x" * 2000}}


def fill(service, name, request_for):
    """Makes decisions until one is refused, and returns that refusal."""
    for start in range(0, 200_000, 200):
        bodies = [{"experiment": name, **request_for(n)} for n in range(start, start + 200)]
        last = service.http.post("/choose/batch", json={"requests": bodies}).json()["results"][-1]
        if "error" in last:
            return last["error"]
    raise AssertionError("it was never refused")


def share_used(redis):
    info = redis.info("memory")
    return (info["used_memory"] - info["mem_not_counted_for_evict"]) / info["maxmemory"]


@pytest.mark.parametrize(
    ("settings", "request_for"),
    [
        ({}, lambda n: WIDE),
        ({}, lambda n: {"key": f"key-{n}"}),
        ({"sticky_s": 1e6}, lambda n: {"unit": f"user-{n}"}),
        ({}, lambda n: {"arms": [{"id": "a", "features": {"text": os.urandom(900).hex()}}]}),
    ],
    ids=["contexts", "keys", "sticky units", "offers"],
)
def test_one_experiment_cannot_take_the_room_of_the_others(start_service, settings, request_for):
    service = start_service("--max-memory", "12mb")
    service.put("greedy", arms=["a"], reward_window_s=86_400, **settings)
    service.put("modest", arms=["a"])
    first = service.choose("greedy", key="first")
    refusal = fill(service, "greedy", request_for)
    assert (refusal["status"], "no room for more decisions" in refusal["message"]) == (503, True)
    assert 0.6 < share_used(service.private_redis()) < 0.85
    assert "has refused this experiment's" in service.get("greedy")["trouble"][0]["message"]
    service.choose_many("modest", [{}] * 500)
    assert service.choose("greedy", key="first") == first


def test_what_was_promised_goes_on_when_nothing_new_is_taken(start_service):
    service = start_service("--max-memory", "16mb")
    redis = service.private_redis()
    service.put("e", arms=["a"], policy={"type": "linucb"}, reward_window_s=8)
    told = service.choose_many("e", [{"unit": f"u{n}", "deferred": n < 5} for n in range(500)])
    while share_used(redis) < 0.92:
        redis.rpush("another app's", "x" * 100_000)

    assert service.http.post("/choose", json={"experiment": "e"}).status_code == 503
    taught = {"examples": [{"id": "1", "arm": "a", "reward": 1}]}
    assert "no room" in service.http.post("/experiments/e/teach", json=taught).text
    assert "no room" in service.http.put("/models/m", content=dump_model(random_model(5))).text
    assert service.http.get("/readyz").is_success
    assert all(service.activate(one).is_success for one in told[:5])
    rewards = [{"decision_id": one["decision_id"]} for one in told]
    results = service.http.post("/reward/batch", json={"requests": rewards}).json()["results"]
    assert results == [{"status": "recorded"}] * 500
    assert service.http.delete("/units/u7").status_code == 204
    eventually(lambda: service.get("e")["model"]["pulls"] == 500)
    assert [row["reward"] for row in wait_for_rows(service.logs, "e", 500)] == [1] * 500


def test_what_is_archived_no_longer_counts_as_held(apart, name, tmp_path):
    apart.put(name, arms=["a"], reward_window_s=1)
    apart.choose_many(name, [WIDE] * 10)

    def held():
        return int(apart.redis.client.hget(f"propense:{{{name}}}:meta", "held"))

    assert 20_000 < held() < 25_000
    eventually(lambda: archive(apart.redis.url, tmp_path) or held() == 0)


def test_the_private_redis_has_a_limit_after_a_restart_too(start_service):
    service = start_service()
    half = str(private_server._machines_memory() // 2)
    assert service.private_redis().config_get("maxmemory") == {"maxmemory": half}
    os.kill(killed := service.children(REDIS_ROLE)[0], signal.SIGKILL)
    eventually(lambda: service.children(REDIS_ROLE) not in ([], [killed]))
    eventually(lambda: service.http.get("/readyz").is_success)
    assert service.private_redis().config_get("maxmemory") == {"maxmemory": half}


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": 10**8}),
        ("0::/a/b", {"a/memory.max": 10**8, "a/b/memory.max": "max"}),
        ("5:cpu:/x\n4:memory:/docker/x", {"memory/memory.limit_in_bytes": 10**8}),
    ],
)
def test_a_containers_limit_is_its_machines_memory(tmp_path, groups, files):
    contents = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, content in (contents | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert private_server._machines_memory(tmp_path) == 10**8
