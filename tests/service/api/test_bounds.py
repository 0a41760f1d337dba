"""What an open decision costs, what the archiver takes at once, and ways out of a full Redis."""

import asyncio
import json
import time

import pyarrow.parquet as pq
import pytest

from harness.processes import eventually
from harness.traffic import log_rows
from propense import PropenseError, evaluate
from propense.log.write import writer
from propense.store.archiving import buckets
from propense.store.archiving.closed import Claim
from propense.store.redis.link import Link
from tests.support.archiving import archive

ARMS = [{"id": f"item-{n}", "features": {"title": f"Title {n}", "price": n}} for n in range(1000)]


@pytest.fixture
def unarchived(apart):
    """A service that has no archiver, and nothing in its Redis."""
    yield apart
    apart.redis.client.config_set("maxmemory", 0)
    apart.redis.client.delete(*apart.redis.client.keys("propense:{*"), "propense:experiments")


def close_all(service, name):
    service.redis.client.hset(
        f"propense:{{{name}}}:meta", "sealed", int(time.time() + 9999) * 10**6
    )


def drain(service, name, logs):
    """Archives all that is open, and says in how many passes."""
    close_all(service, name)
    for passes in range(100):
        if not service.redis.client.exists(f"propense:{{{name}}}:closing"):
            return passes
        archive(service.redis.url, logs)
    raise AssertionError("the archiver makes no progress")


def held_bytes(service, pattern):
    redis = service.redis.client
    return sum(redis.memory_usage(key, samples=0) for key in redis.keys(pattern))


def test_arms_features_and_probabilities_are_stored_once(unarchived, name, tmp_path):
    settings = {"arms": ARMS, "policy": {"type": "uniform"}, "metrics": {"m": {"range": [0, 9]}}}
    unarchived.put(name, **settings)
    told = unarchived.choose_many(name, [{}] * 100)
    time.sleep(1)
    told += unarchived.choose_many(name, [{}] * 100)
    assert unarchived.reward(told[0], metric="m", reward=7).status_code == 200
    assert unarchived.reward(told[0], metric="m", reward=10).status_code == 422
    assert held_bytes(unarchived, "*:open:*") < 300 * len(told)
    assert held_bytes(unarchived, "*:catalogues") < len(json.dumps(ARMS)) / 2

    drain(unarchived, name, tmp_path)
    rows = log_rows(tmp_path, name)
    assert sorted(row["decision_id"] for row in rows) == sorted(d["decision_id"] for d in told)
    assert rows[-1]["probabilities"] == [told[-1]["propensity"]] * 1000
    assert json.loads(rows[-1]["arm_features"]) == {arm["id"]: arm["features"] for arm in ARMS}
    assert not unarchived.redis.client.keys("*:catalogue*")


@pytest.mark.parametrize(
    "wide", [{"context": {"text": "x" * 4000}}, {"arms": ARMS[:250]}], ids=list
)
def test_batches_and_files_are_bounded_in_bytes(unarchived, name, tmp_path, monkeypatch, wide):
    monkeypatch.setattr(buckets, "MAX_BYTES", 50_000)
    monkeypatch.setattr(buckets, "_BYTES_AT_ONCE", 20_000)
    monkeypatch.setattr(writer, "_FULL_BYTES", 100_000)
    unarchived.put(name, arms=["a"], policy={"type": "uniform"})
    told = unarchived.choose_many(name, [wide] * 100)
    for decision in told[::3]:
        unarchived.reward(decision).raise_for_status()
    assert drain(unarchived, name, tmp_path) >= 4
    rewards = sorted((row["decision_id"], row["reward"]) for row in log_rows(tmp_path, name))
    assert rewards == sorted((d["decision_id"], n % 3 == 0) for n, d in enumerate(told))
    if "context" in wide:
        assert max(pq.read_metadata(file).num_rows for file in tmp_path.rglob("*.parquet")) < 60


def test_a_flipped_bit_is_found_and_never_written_again(unarchived, name, tmp_path):
    unarchived.put(name, arms=["a"])
    unarchived.reward(unarchived.choose(name), reward=0.3)
    drain(unarchived, name, tmp_path)
    [file] = tmp_path.rglob("*.parquet")
    group, content = pq.read_metadata(file).row_group(0), bytearray(file.read_bytes())
    [column] = (
        c for c in map(group.column, range(group.num_columns)) if c.path_in_schema == "reward"
    )
    content[column.data_page_offset - 4] ^= 1
    file.write_bytes(content)
    with pytest.raises(PropenseError, match="damaged"):
        evaluate(tmp_path, "uniform")

    unarchived.put(name, arms=["b"])
    unarchived.choose(name)
    unarchived.redis.client.hincrby(f"propense:{{{name}}}:meta", "sealed", 10**9)
    archive(unarchived.redis.url, tmp_path)
    assert (file.read_bytes(), len(list(tmp_path.rglob("*.parquet")))) == (content, 2)


def test_deleting_an_experiment_frees_a_full_redis(unarchived, name, tmp_path):
    redis, path = unarchived.redis.client, f"/experiments/{name}"
    unarchived.put(name, arms=["a"], reward_window_s=86_400)
    unarchived.put("other", arms=["a"])
    requests = [{"key": f"k{n}", "context": {"text": "x" * 4000}} for n in range(400)]
    told = unarchived.choose_many(name, requests)
    redis.config_set("maxmemory", int(redis.info()["used_memory"] * 1.05))
    assert [one["code"] for one in unarchived.get("other")["trouble"]] == ["redis_nearly_full"]
    redis.config_set("maxmemory", redis.info()["used_memory"] - 500_000)
    assert unarchived.http.post("/choose", json={"experiment": "other"}).status_code == 503

    assert unarchived.http.delete(path).status_code == 204
    (tmp_path / f"experiment={name}").write_text("in the way")
    archive(unarchived.redis.url, tmp_path)
    assert "being moved to the log" in unarchived.http.put(path, json={}).text
    (tmp_path / f"experiment={name}").unlink()
    for _ in range(2):
        archive(unarchived.redis.url, tmp_path)
    assert len(log_rows(tmp_path, name)) == len(told)
    assert redis.keys(f"*{name}*") == [f"propense:{{{name}}}:meta".encode()]
    assert redis.smembers("propense:experiments") == {b"other"}
    eventually(lambda: unarchived.http.post("/choose", json={"experiment": "other"}).is_success)

    redis.config_set("maxmemory", 0)
    assert unarchived.put(name, arms=["b"], reward_window_s=1)["version"] == 2
    unarchived.choose(name)
    time.sleep(1.01)
    archive(unarchived.redis.url, tmp_path)
    assert [row["arm"] for row in log_rows(tmp_path, name)].count("b") == 1


def test_a_lease_from_before_the_clock_was_set_back_has_ended(unarchived, name, tmp_path):
    unarchived.put(name, arms=["a"])
    unarchived.choose(name)
    lease = {"holder": "one that died", "held_until": int(time.time() + 10_010) * 10**6}
    unarchived.redis.client.hset(f"propense:{{{name}}}:meta", mapping=lease)
    assert drain(unarchived, name, tmp_path) == 1


def test_an_archiver_that_comes_just_after_the_last_release_claims_nothing(unarchived, name):
    async def claim():
        async with Link(unarchived.redis.url) as link:
            return await Claim.take(link, name)

    unarchived.put(name, arms=["a"])
    unarchived.redis.client.hdel(f"propense:{{{name}}}:meta", "series")
    assert asyncio.run(claim()) is None
