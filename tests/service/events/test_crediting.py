"""Events count once, for the right decision, however they come."""

import asyncio
import json
import time

import pytest

from harness.processes import ADMIN_KEY, KEYS, keys_file
from propense.domain.callers import ANYONE
from propense.domain.events import Event
from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest
from propense.domain.units import AS_THEY_ARE
from propense.experiments.service import ExperimentService
from propense.jobs import crediting
from propense.jobs.archive import Archive
from propense.jobs.archiver import archive_pass
from propense.log.storage.locations import locate
from propense.serving.events import EventTaker
from propense.serving.people import People
from propense.store.experiments.reading import read_experiment
from propense.store.people import queue
from propense.store.redis.link import Link
from tests.support.events import (
    SHOP,
    ago,
    counted,
    counts,
    decisions,
    earned,
    logged,
    merge,
    purchase,
    refund,
    send,
    someone,
)
from tests.support.serving import InProcess


def test_each_event_goes_to_the_latest_decision_before_it_and_a_refund_to_its_purchase(
    service, name
):
    service.put(name, **SHOP, reward_window_s=3, metrics={"orders": {"events": {"order": 1}}})
    unit = someone()
    service.choose(name, unit=unit)
    between = ago(seconds=0)
    service.choose(name, unit=unit)
    events = [purchase(unit, 7, id="2"), purchase(unit, 40, id="1", time=between)]
    assert send(service, *events, events[0]) == ["recorded", "recorded", "duplicate"]
    service.choose(name, unit=unit)
    send(service, refund(unit, 2, id="2"), {"unit": unit, "name": "order"})
    rows = decisions(service, name, 3)
    assert [(row["reward"], row["metrics"]) for row in rows] == [
        (40, "{}"),
        (5, "{}"),
        (0, '{"orders":1.0}'),
    ]
    assert (counts(service, name), earned(service, name)) == ({"matched": 2}, 45)


def test_an_event_that_matches_nothing_is_counted_with_its_reason(service, name):
    service.put(name, arms=["a", "b"], reward_events={"purchase": 1}, reward_window_s=2)
    old, early, hidden, twice, large, other = (someone() for _ in range(6))
    service.choose(name, unit=old)
    time.sleep(2)
    for unit in (early, twice, large):
        service.choose(name, unit=unit)
    service.choose(name, unit=hidden, deferred=True)
    service.choose(name, unit=other, exclude=["b"])
    events = [purchase(unit, 1) for unit in (old, hidden, twice, twice, someone())]
    events += purchase(early, 1, time=ago(hours=1)), purchase(large), purchase(other, 1, item="b")
    send(service, *events, purchase(other, -1))
    reasons = "matched late not_shown already_rewarded out_of_range item_not_shown nothing_to_undo"
    counted(service, name, no_decision=2, **dict.fromkeys(reasons.split(), 1))


def test_an_event_may_overtake_an_activation_a_merge_or_its_purchase(service, name):
    service.put(name, **SHOP)
    hidden, visitor, user, hasty = (someone() for _ in range(4))
    deferred = service.choose(name, unit=hidden, deferred=True)
    service.choose_many(name, [{"unit": visitor}, {"unit": hasty}])
    bought_at = ago(seconds=0)
    send(service, purchase(hidden, 1), purchase(user, 20), refund(hasty, 100))
    counted(service, name, not_shown=1, no_decision=1)
    service.activate(deferred)
    merge(service, user, visitor)
    send(service, purchase(hasty, 400, time=bought_at))
    counted(service, name, matched=3)
    assert (counts(service, name, "refund"), earned(service, name)) == ({"matched": 1}, 321)


def test_an_item_goes_to_its_slot_and_one_that_is_no_arm_is_ignored(service, name):
    service.put(name, **SHOP | {"arms": list("abcd")}, reward_window_s=2)
    unit = someone()
    service.choose(name, unit=unit, slots=[{"pin": "a"}, {"pin": "b"}])
    service.choose(name, unit=unit, slots=[{"pin": "c"}, {"pin": "d"}])
    send(service, purchase(unit, 5, item="b"), purchase(unit, 3, item="sku-4"))
    send(service, refund(unit, 1, item="b"))
    rewards = {row["arm"]: row["reward"] for row in decisions(service, name, 4)}
    assert rewards == {"a": 0, "b": 4, "c": 3, "d": 0}


def test_a_stay_earns_the_events_of_all_its_visits(service, name):
    service.put(name, **SHOP, sticky_s=600, reward_window_s=2)
    unit = someone()
    service.choose(name, unit=unit)
    decisions(service, name, 1)
    assert service.choose(name, unit=unit)["source"] == "repeat"
    send(service, purchase(unit, 30))
    assert decisions(service, name, 2)[1]["stay_reward"] == earned(service, name) == 30


def test_a_metric_may_have_a_longer_window_than_the_reward(service, name):
    metrics = {"kept": {"events": {"renewal": 1}, "window_s": 4}, "quick": {}}
    service.put(name, **SHOP, reward_window_s=1, metrics=metrics)
    made, in_time = service.choose(name, unit=(unit := someone())), ago(seconds=0)
    time.sleep(1.1)
    assert [service.reward(made, metric=one).status_code for one in (None, "quick")] == [410, 410]
    send(
        service, purchase(unit), purchase(unit, 3, time=in_time), {"unit": unit, "name": "renewal"}
    )
    [row] = decisions(service, name, 1)
    assert (row["reward"], json.loads(row["metrics"])) == (3, {"kept": 1})
    assert counts(service, name) == {"matched": 1, "late": 1}


def test_a_late_event_is_lost_to_a_trial(service, name):
    service.put(name, **SHOP, reward_window_s=1, challenger={"policy": {"type": "uniform"}})
    service.choose(name, unit=(unit := someone()))
    decisions(service, name, 1)
    send(service, purchase(unit))
    counted(service, name, late=1)
    lost = service.http.get(f"/experiments/{name}/verdict").json()["challenger"]["lost"]
    assert sum(side["late"] for side in lost.values()) == 1


def test_a_reward_by_unit_goes_to_the_latest_shown_and_a_retry_counts_once(service, name):
    service.put(name, arms=["a", "b"], reward_aggregation="sum", reward_range=[0, 9])
    visitor, user = someone(), someone()
    body = {"experiment": name, "unit": user, "reward_id": "order-1"}
    assert service.http.post("/reward", json=body).status_code == 404
    service.choose(name, unit=visitor, exclude=["b"])
    service.choose(name, unit=visitor, exclude=["a"], deferred=True)
    merge(service, user, visitor)
    assert service.http.post("/reward", json=body).json() == {"status": "recorded"}
    service.choose(name, unit=user, exclude=["a"])
    assert service.http.post("/reward", json=body).json() == {"status": "duplicate"}
    assert [arm["reward_sum"] for arm in service.get(name)["arms"]] == [1, 0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"unit": ""}, "unit:"),
        ({"name": "a\0b"}, "name:"),
        ({"name": "x" * 129}, "name:"),
        ({"value": "3"}, "value:"),
        ({"value": 1e300}, "value:"),
        ({"time": "yesterday"}, "time:"),
        ({"time": "2999-01-01T00:00:00Z"}, "time:"),
        ({"colour": "red"}, "colour:"),
    ],
)
def test_a_bad_event_fails_alone(service, change, cause):
    good = purchase(someone())
    first, refusal, last = send(service, good, good | change, good)
    assert (first, last, refusal[: len(cause)]) == ("recorded", "recorded", cause)


def test_a_refund_needs_rewards_that_add_up(service, name):
    reply = service.http.put(f"/experiments/{name}", json={"reward_events": {"refund": -1}})
    assert "`reward_aggregation` must be `sum`" in reply.json()["error"]["message"]


def test_a_limited_key_s_events_reach_only_its_experiments(start_service, tmp_path):
    key = "a-key-for-the-shop-alone"
    file = keys_file(tmp_path / "keys.toml", {"shop": (key, "admin", ["shop-*"])})
    service, theirs = start_service("--keys-file", file, **KEYS), {"x-api-key": key}
    del service.http.headers["authorization"]
    service.http.headers["x-api-key"] = ADMIN_KEY
    for name in ("shop-1", "news"):
        service.put(name, **SHOP, history=True, reward_window_s=2)
        service.choose(name, unit="u")
    send(service, purchase("u", 5), headers=theirs)
    send(service, purchase("u", 1))
    for name in ("shop-1", "news"):
        service.choose(name, unit="u")
    for name, total in (("shop-1", 6), ("news", 1)):
        first, second = decisions(service, name, 2)
        assert first["reward"] == json.loads(second["context"])["history.purchase.total"] == total
    merging = service.http.post("/units/merge", json={"unit": "u", "also": "v"}, headers=theirs)
    assert merging.status_code == service.http.get("/units/u", headers=theirs).status_code == 403


def test_a_crash_repeats_nothing_and_a_window_waits_for_its_events(
    redis_server, tmp_path, monkeypatch
):
    async def crash(*_):
        raise OSError

    async def scenario():
        async with Link(redis_server.url) as link:
            for name in "ab":
                config = ExperimentConfig.model_validate_json(
                    json.dumps(SHOP | {"reward_window_s": 1})
                )
                await ExperimentService(link).put(name, config)
                await InProcess(link).choose(ChooseRequest(experiment=name, unit="u"))
            await EventTaker(People(link, AS_THEY_ARE)).take([Event(**purchase("u"))], ANYONE)
            await asyncio.sleep(2.1)  # with no learner
            archive, job = Archive(locate(tmp_path / "logs")), crediting.Crediting(link)
            with monkeypatch.context() as crashing:
                crashing.setattr(queue, "advance", crash)
                await archive_pass(link, archive)
                with pytest.raises(OSError):  # noqa: PT011
                    await job.one_pass()
            await job.one_pass()
            await archive_pass(link, archive)
            for name in "ab":
                arms = (await read_experiment(link, name)).arms.values()
                [row] = logged(tmp_path / "logs" / f"experiment={name}", 1)
                assert sum(arm.reward_sum for arm in arms) == row["reward"] == 10
            assert len(logged(tmp_path / "logs" / "_events", 1)) == 1

    asyncio.run(scenario())
    assert not redis_server.client.keys("*:queue")


def test_an_events_age_puts_it_before_a_later_decision(service, name):
    service.put(name, **SHOP)
    service.choose(name, unit=(unit := someone()))
    assert send(service, purchase(unit, age_s=60), purchase(unit, age_s=1, time=ago(days=1))) == [
        "recorded",
        "age_s: give either this or a time",
    ]
    counted(service, name, no_decision=1)
