"""Open decisions that have been moved to the log's folder behave as those that have not."""

import asyncio
import shutil
import time
from random import Random

import pyarrow.dataset as ds
import pytest

from harness.processes import eventually, run
from propense.client.blocking import Client
from propense.jobs import moving
from propense.jobs.archive import Archive
from propense.jobs.archiver import tidy
from propense.log.storage.locations import locate
from propense.log.write.staging import StagedFile
from propense.store import keys
from propense.store.archiving import buckets
from propense.store.moving.moves import Move
from propense.store.moving.preludes import PACKED_LUA
from propense.store.redis.link import Link
from propense.store.redis.script import lua
from tests.support.archiving import archive
from tests.support.events import SHOP, counted, earned, merge, purchase, refund, send, someone

AGE_S, DAY_S = 0.1, 86_400
LONG = {"arms": ["a", "b"], "reward_window_s": DAY_S}


class Mover:
    """The archiver of a service that has none."""

    def __init__(self, service, name, logs):
        self.service, self.name, self.logs, self.redis = service, name, logs, service.redis.client

    def run(self, logs=None):
        time.sleep(2 * AGE_S)
        archive(self.service.redis.url, logs or self.logs, move_after_s=AGE_S)

    def close(self, logs=None):
        """Ends every window, by sealing a later time, and archives."""
        self.redis.hset(keys.meta(self.name), "sealed", time.time_ns() // 1000 + 3 * DAY_S * 10**6)
        self.redis.hdel(keys.meta(self.name), "credited_at")
        self.run(logs)

    def whole(self):
        held = self.redis.keys(keys.bucket(self.name, "*"))
        return sum(len(field) == 20 for bucket in held for field in self.redis.hkeys(bucket))

    def rows(self, folder=""):
        files = list((self.logs / folder / f"experiment={self.name}").rglob("*.parquet"))
        return ds.dataset(files).to_table().sort_by("timestamp").to_pylist() if files else []

    def dump(self):
        own = self.redis.keys(f"propense:{{{self.name}}}:*")
        self.redis.config_set("rdbcompression", "no")
        return b"".join(self.redis.dump(key) or b"" for key in own)


@pytest.fixture
def mover(apart, name, tmp_path):
    yield Mover(apart, name, tmp_path / "logs")
    for listing in (keys.EXPERIMENTS, keys.CONTEXTUAL, keys.TAKING_EVENTS):
        apart.redis.client.srem(listing, name)


def test_a_packed_map_holds_what_a_dictionary_does(apart):
    steps = """start()
    local replies = {}
    for i = 1, #ARGV, 2 do
      replies[#replies + 1] = packed_get(KEYS[1], ARGV[i]) or ''
      packed_set(KEYS[1], ARGV[i], ARGV[i + 1] ~= '' and ARGV[i + 1] or nil)
    end
    save_blocks()
    return replies"""
    redis, random, held = apart.redis.client, Random(0), {}
    script = redis.register_script("\n".join([lua("redis/common"), PACKED_LUA, steps]))
    # Many keys share their first 8 bytes, or differ only in bits that a score cannot hold.
    starts = [random.randbytes(7) for _ in range(300)]
    names = [random.choice(starts) + random.randbytes(3) for _ in range(2000)]
    for _ in range(60):
        changes = [
            (random.choice(names), random.randbytes(random.choice([0, 0, 20, 60, 3000])))
            for _ in range(random.choice([1, 200]))
        ]
        expected = []
        for key, value in changes:
            expected.append(held.get(key, b""))
            held[key] = value
        assert script(["packed"], [part for change in changes for part in change]) == expected
    assert redis.zcard("packed") > 100


def _story(service, name, between):
    """Returns every reply. `between` is called wherever decisions may be moved."""
    metrics = {"returns": {"range": [0, 5], "aggregation": "sum"}}
    terms = {"reward_aggregation": "sum", "reward_range": [0, 10], "metrics": metrics}
    service.put(
        name, **LONG, **terms, policy={"type": "fixed", "arm": "a"}, floor=0, sticky_s=DAY_S
    )
    pins = [{"id": "top", "pin": "b"}, {"id": "side", "features": {"size": 2}}]
    asked = [
        {"context": {"device": "ios"}, "key": "cart-1"},
        {"slots": pins, "key": "page-1", "unit": "pager"},
        {"unit": "sticky", "context": {"n": 1}},
        {"unit": "sticky", "context": {"n": 2}},
        {"deferred": True},
        {"deferred": True, "unit": "undecided"},
        {"deferred": True},
        {"arms": [{"id": "a", "features": {"own": 1}}, *map(str, range(100))]},
    ]
    keyed, page, draw, repeat, card, unseen, _, wide = told = [
        service.choose(name, **one) for one in asked
    ]
    replies = [service.reward(keyed, reward=2, reward_id="first"), service.reward(card, reward=3)]
    between()
    replies += [
        service.reward(keyed, reward=2, reward_id="first"),
        service.http.post("/reward", json={"experiment": name, "key": "cart-1", "reward": 20}),
        service.reward(keyed, metric="returns", reward=1),
        service.reward(keyed, metric="unknown"),
        service.reward(page),
        service.reward(page, slot="side", reward=4),
        service.reward(draw, reward=1),
        service.reward(repeat, reward=2),
        service.http.post("/reward", json={"experiment": name, "unit": "sticky", "reward_id": "x"}),
        service.activate(card),
        service.activate(card),
        service.activate(unseen),
        service.reward(unseen, reward=5),
        service.reward(wide),
        service.reward({"decision_id": wide["decision_id"][:-4] + "0000"}),
    ]
    assert [service.choose(name, **one) for one in asked[:2]] == told[:2]
    service.choose(name, unit="sticky")
    between()
    replies.append(
        service.http.post("/reward", json={"experiment": name, "unit": "sticky", "reward_id": "x"})
    )
    return [(one.status_code, one.json()) for one in replies], service.lasting(name)["arms"]


def test_replies_counts_and_the_log_are_as_if_nothing_had_moved(apart, name, mover, tmp_path):
    twin = Mover(apart, f"{name}-twin", tmp_path / "logs")
    expected = _story(apart, twin.name, lambda: None)
    twin.close()
    assert _story(apart, name, mover.run) == expected
    assert mover.whole() == 1  # the sticky unit's page that had not been shown
    assert not twin.rows("_open")
    opened = mover.rows("_open")
    mover.close()

    def plain(rows):
        own = "decision_id", "timestamp", "closed_at"
        return [row | dict.fromkeys(own) | {"draw_id": bool(row["draw_id"])} for row in rows]

    assert plain(mover.rows()) == plain(twin.rows())
    assert len(opened) == len(mover.rows()) == 10
    for row, logged in zip(opened, mover.rows(), strict=True):
        assert row.keys() - logged.keys() == {"deferred", "record"}
        assert all(row[column] == logged[column] for column in row.keys() & logged.keys())
    assert mover.redis.hget(keys.meta(name), "held") == b"0"
    assert not mover.redis.exists(keys.stubs(name), keys.closing(name), *keys.shared(name))


def test_redis_keeps_nothing_of_a_context_or_of_arms_that_came_with_a_request(apart, name, mover):
    apart.put(name, reward_window_s=DAY_S)
    for number in range(20):
        arms = [{"id": f"arm-{n}", "features": {"tag": f"feature-{number}"}} for n in range(70)]
        apart.choose(name, arms=arms, context={"note": "context-text"}, unit=f"user-{number}")
    with Client(apart.url) as client:
        client.choose(name, arms=["a"])
    assert b"context-text" in mover.dump()
    mover.run()
    assert not any(text in mover.dump() for text in (b"context-text", b"feature-", b"user-"))
    assert all(one[:1] in b"hH" for one in mover.redis.hkeys(keys.shared(name)[0]))
    assert not mover.redis.keys(f"propense:{{{name}}}:[kov][epi]*:*")  # keys, buckets and visits
    mover.close()
    assert [len(row["probabilities"]) for row in mover.rows()] == [70] * 20 + [1]


@pytest.mark.parametrize("policy", ["linucb", "auto"])
def test_a_model_learns_late_rewards_and_activations_with_their_contexts(
    apart, name, mover, policy
):
    config = LONG | {"arms": (arms := list("abcde")), "policy": {"type": policy}}
    apart.put(name, **config, floor=1)
    likes = arms * 80
    visits = [{"context": {"likes": arm}, "deferred": n % 3 == 0} for n, arm in enumerate(likes)]
    told = apart.choose_many(name, visits)
    mover.run()
    assert mover.whole() == 0
    for one in told[::3]:
        apart.activate(one)
    hits = [
        {"decision_id": d["decision_id"]} for d, a in zip(told, likes, strict=True) if d["arm"] == a
    ]
    apart.http.post("/reward/batch", json={"requests": hits}).raise_for_status()
    mover.run()
    apart.put(name, **config, floor=0)

    def has_learned(arm):
        chosen = apart.choose_many(name, [{"context": {"likes": arm}, "deferred": True}] * 20)
        return [one["arm"] for one in chosen].count(arm) >= 18

    eventually(lambda: apart.get(name)["model"]["pulls"] == pytest.approx(400))
    eventually(lambda: all(map(has_learned, arms)))


def test_events_merges_and_history_find_moved_decisions(apart, name, mover):
    apart.put(name, **SHOP, reward_window_s=DAY_S, history=True, holdout={"share": 0.5})
    visitor, user = someone(), someone()
    first = apart.choose(name, unit=visitor)
    mover.run()
    merge(apart, user, visitor)
    send(apart, purchase(user, 30, id="order"), refund(user, 10))
    counted(apart, name, "refund", matched=1)
    assert apart.choose(name, unit=user).get("source") == first.get("source")
    mover.run()
    shown = apart.http.get(f"/units/{user}").json()["decisions"]
    assert (len(shown), shown[1]["decision_id"]) == (2, first["decision_id"])
    mover.close()
    assert [row["reward"] for row in mover.rows()] == [20, 0]
    assert '"history.visits":1' in mover.rows()[1]["context"]
    assert earned(apart, name) == (0 if first.get("source") else 20)


def test_a_retried_rank_still_has_its_probabilities(apart, name, mover):
    apart.put(name, reward_window_s=DAY_S)
    body = {"eventId": "event-1", "actions": [{"id": str(n), "features": []} for n in range(70)]}
    first = (
        apart.http.post(f"/loops/{name}/personalizer/v1.0/rank", json=body)
        .raise_for_status()
        .json()
    )
    apart.choose(name, arms=list(map(str, range(70))))
    mover.run()
    assert mover.whole() == 1
    assert apart.http.post(f"/loops/{name}/personalizer/v1.0/rank", json=body).json() == first


def test_windows_that_change_share_nothing_that_is_freed_too_soon(apart, name, mover, monkeypatch):
    monkeypatch.setattr(buckets, "MAX_BYTES", 2_000)  # So it takes many steps.
    told = []
    for window_s in (2 * DAY_S, DAY_S, 2 * DAY_S + 0.5, DAY_S):
        apart.put(name, arms=list(map(str, range(70))), reward_window_s=window_s)
        told += [apart.choose(name)["decision_id"] for _ in range(10)]
    eventually(lambda: mover.run() or not mover.whole())
    monkeypatch.undo()
    mover.close()
    assert [row["decision_id"] for row in mover.rows()] == told


@pytest.mark.parametrize("step", [(StagedFile, "publish"), (Move, "finish"), (Move, "_shared")])
def test_a_move_that_is_cut_off_is_made_again_once(apart, name, mover, monkeypatch, step):
    def fail(_):
        raise OSError("cut off")

    apart.put(name, **LONG)
    told = apart.choose_many(name, [{}] * 5)
    with monkeypatch.context() as patch:
        patch.setattr(*step, fail)
        mover.run()
    told += apart.choose_many(name, [{}] * 5)
    apart.reward(told[0])
    mover.run()
    ids = [one["decision_id"] for one in told]
    assert ([row["decision_id"] for row in mover.rows("_open")], mover.whole()) == (ids, 0)
    mover.close()
    assert [row["reward"] for row in mover.rows()] == [1] + [0] * 9


def test_a_reward_that_comes_during_a_move_is_kept(apart, name, mover, monkeypatch):
    apart.put(name, **SHOP, reward_window_s=DAY_S)
    told, finish = apart.choose(name), Move.finish

    def reward_first(move):
        apart.reward(told, reward=2, reward_id="during")
        return finish(move)

    monkeypatch.setattr(Move, "finish", reward_first)
    mover.run()
    assert apart.reward(told, reward=2, reward_id="during").json() == {"status": "duplicate"}
    apart.reward(told, reward=3)
    mover.close()
    assert [row["reward"] for row in mover.rows()] == [5]


def test_an_archiver_with_another_folder_waits_until_it_is_told(
    apart, name, mover, tmp_path, caplog
):
    apart.put(name, **LONG)
    apart.choose(name)
    mover.run()
    later, other = apart.choose(name), Mover(apart, name, tmp_path / "other")
    other.run()
    other.close()
    assert (other.rows(), other.rows("_open"), other.whole()) == ([], [], 1)
    assert "Give every archiver the --logs that has them" in caplog.text

    (lost := other.logs / "_open" / f"experiment={name}" / "_lost").parent.mkdir(parents=True)
    lost.touch()
    other.run()
    assert [row["decision_id"] for row in other.rows()] == [later["decision_id"]]
    assert f"1 decisions of {name} were in files that are lost" in caplog.text


def test_a_restored_redis_passes_over_what_is_in_the_log(apart, name, mover):
    apart.put(name, **LONG)
    apart.choose(name)
    mover.run()
    backup = {key: mover.redis.dump(key) for key in mover.redis.keys(f"propense:{{{name}}}:*")}
    mover.close()
    shutil.rmtree(mover.logs / "_open")
    for key, value in backup.items():
        mover.redis.restore(key, 0, value, replace=True)
    mover.close()
    assert (len(mover.rows()), mover.redis.exists(keys.stubs(name))) == (1, 0)


def test_erasure_reaches_moved_decisions_and_what_they_would_teach(apart, name, mover):
    apart.put(name, **LONG, policy={"type": "auto"}, sticky_s=DAY_S)
    unit, other = someone(), someone()
    told = apart.choose(name, unit=unit, key="their-key", context={"note": "secret"})
    apart.choose(name, unit=other, context={"note": "kept"})
    mover.run()
    apart.http.delete(f"/units/{unit}").raise_for_status()
    apart.reward(told)
    mover.run()
    eventually(lambda: not mover.redis.llen(keys.backlog(name)))
    assert not any(text in mover.dump() for text in (b"secret", unit.encode()))
    assert (
        apart.http.post("/reward", json={"experiment": name, "key": "their-key"}).status_code == 404
    )
    blank = {"unit": None, "key": None, "context": "{}"}
    assert [blank.items() <= row.items() for row in mover.rows("_open")] == [True, False]

    assert run("propense", "erase", "--logs", mover.logs, "--unit", other).returncode == 0
    mover.close()
    assert [(blank.items() <= row.items(), row["reward"]) for row in mover.rows()] == [
        (True, 1),
        (True, 0),
    ]


def test_files_and_frozen_keys_go_once_their_decisions_are_in_the_log(
    apart, name, mover, monkeypatch
):
    async def clear():
        async with Link(apart.redis.url) as link:
            await tidy(link, Archive(locate(mover.logs), move_after_s=AGE_S))

    apart.put(name, arms=["a"], reward_window_s=2)
    apart.choose(name, key="k")
    mover.run()
    monkeypatch.setattr(moving, "_KEPT_US", -DAY_S * 10**6)  # as if it were the next day
    asyncio.run(clear())
    assert (len(mover.rows("_open")), mover.redis.exists(keys.cold(name))) == (1, 1)
    eventually(lambda: mover.run() or mover.rows())
    eventually(lambda: asyncio.run(clear()) or not mover.redis.exists(keys.cold(name)))
    assert not mover.rows("_open")
