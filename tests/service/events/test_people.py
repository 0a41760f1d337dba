"""Merged ids are one person, whose past is read, shown and erased as a whole."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from harness.processes import eventually, run
from propense.domain import limits
from propense.domain.experiment import Holdout
from propense.store import keys
from tests.support.events import (
    SHOP,
    ago,
    counted,
    decisions,
    earned,
    logged,
    merge,
    purchase,
    send,
    someone,
)

SECRET = {"PROPENSE_PSEUDONYM_SECRET": "a-secret-of-some-length"}


def arms_of(service, name, units):
    made = service.choose_many(name, [{"unit": unit} for unit in units])
    return [(one["arm"], one.get("source") == "holdout") for one in made]


@pytest.mark.parametrize("settings", [{}, SECRET], ids=["plain", "pseudonyms"])
def test_a_person_keeps_the_arm_and_the_group_of_the_id_that_came_first(start_service, settings):
    service = start_service(**settings)
    config = {"arms": list("abcdefgh"), "sticky_s": 600, "holdout": {"share": 0.5}}
    service.put("e", **config, reward_window_s=1)
    visitors, users, phones = ([f"{kind}-{n}" for n in range(40)] for kind in "vup")
    first = arms_of(service, "e", visitors)
    assert arms_of(service, "e", phones) != first
    for visitor, user, phone in zip(visitors, users, phones, strict=True):
        assert merge(service, user, phone).json() == {"status": "recorded"}
        merge(service, user, visitor)
    assert merge(service, visitors[0], phones[0]).json() == {"status": "duplicate"}
    assert arms_of(service, "e", users) == arms_of(service, "e", phones) == first
    # Logging in makes no new unit, or a policy that leads to logins would dilute its own group.
    assert len({row["unit"] for row in decisions(service, "e", 160)}) == 80
    service.put("later", **config)
    assert arms_of(service, "later", phones) == arms_of(service, "later", visitors)
    places = (Holdout().place_of("later", phone) for phone in phones)
    held_out = [held for _, held in arms_of(service, "later", users)]
    assert held_out == list(map(Holdout(share=0.5).includes, places))


def test_merges_that_race_end_alike_and_are_bounded(service):
    ids = [someone() for _ in range(limits.MERGED_IDS)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda pair: merge(service, *pair), pairwise(ids)))
    for id in (ids[0], ids[-1]):
        eventually(lambda id=id: service.http.get(f"/units/{id}").json()["ids"] == sorted(ids))
    assert "at most 100 ids" in merge(service, ids[0], someone()).json()["error"]["message"]


def test_an_event_that_comes_under_both_ids_counts_once(service, name):
    service.put(name, **SHOP)
    visitor, user = someone(), someone()
    service.choose(name, unit=visitor)
    merge(service, user, visitor)
    send(service, purchase(visitor, id="order"), purchase(user, id="order"))
    send(service, purchase(user, 1))
    counted(service, name, matched=2)
    assert earned(service, name) == 11


def test_a_decision_logs_the_history_that_it_read(service, name):
    service.put(name, arms=["a", "b"], policy={"type": "auto"}, reward_window_s=1)
    visitor, user = someone(), someone()
    shown = service.choose(name, unit=visitor, context={"plan": "free"})["arm"]
    service.choose(name, unit=visitor, deferred=True)
    send(service, purchase(user, 5, item="new", time=ago(hours=1)))
    send(
        service,
        purchase(visitor, 7, item="old", time=ago(days=900)),
        purchase(user, 1, item="old", time=ago(days=2)),
    )
    merge(service, user, visitor)
    service.choose(name, unit=user, context={"history": {"visits": "own"}})
    send(service, purchase(user, 100))
    first, _, last = (json.loads(row["context"]) for row in decisions(service, name, 3))
    assert first == {"plan": "free"}
    assert 3600 <= last.pop("history.purchase.age_s") < 3660
    assert last.pop("history.visit_age_s") < 60
    assert last == {
        "history": {"visits": "own"},
        "history.purchase.count": 3,
        "history.purchase.total": 13,
        "history.purchase.items": ["new", "old"],
        "history.shown": [shown],
        "history.last_shown": [shown],
    }


def test_a_unit_s_history_is_bounded_and_expires_and_no_dropped_event_counts_again(service):
    unit = someone()
    events = [purchase(unit, id=str(n), time=ago(seconds=20_000 - n)) for n in range(12_000)]
    for start in range(0, len(events), 1000):
        assert set(send(service, *events[start : start + 1000])) == {"recorded"}
    dropped, kept = send(service, events[0], events[-1])
    assert ("10,000 later events" in dropped, kept) == (True, "duplicate")
    record = keys.person(unit)[2]
    assert limits.UNIT_EVENTS < service.redis.hlen(record) <= 1.1 * limits.UNIT_EVENTS
    assert 399 < service.redis.ttl(record) / 86_400 <= 400


def test_a_busy_unit_s_latest_decision_is_still_found(service, name):
    service.put(name, **SHOP)
    service.choose_many(name, [{"unit": (unit := someone()), "exclude": ["b"]}] * 1000)
    service.choose(name, unit=unit, exclude=["a"])
    send(service, purchase(unit))
    counted(service, name, matched=1)
    assert service.arms(name)["b"]["reward_sum"] == 10
    assert service.redis.strlen(keys.visits(name, unit)) <= 16_384


@pytest.mark.parametrize("interval_s", [0.2, 12], ids=["logged before", "logged after"])
def test_erasing_one_id_erases_the_person(start_service, interval_s):
    service = start_service("--archive-interval", interval_s)
    service.put("e", **SHOP, sticky_s=600, reward_window_s=1)
    service.put("quick", arms=["a"], reward_window_s=1)
    arm = service.choose("e", unit="anon-a81")["arm"]
    service.choose_many("quick", [{"unit": "anon-a81"}, {"unit": "other"}])
    decisions(service, "quick", 2)
    merge(service, "user-17", "anon-a81")
    send(service, purchase("anon-a81", id="order-981"), purchase("other"))
    person = service.http.get("/units/user-17").json()
    assert (person["ids"], person["sticky_arms"]) == (["anon-a81", "user-17"], {"e": [arm]})
    assert [one["experiment"] for one in person["decisions"]] == ["quick", "e"]
    assert [(one["name"], one["value"]) for one in person["events"]] == [("purchase", 10)]
    if interval_s < 1:
        logged(service.logs / "_events", 3)

    service.http.delete("/units/user-17").raise_for_status()
    assert run("propense", "erase", "--logs", service.logs, "--unit", "user-17").returncode == 0
    for id in person["ids"]:
        left = service.http.get(f"/units/{id}").json()
        assert left == {"unit": id, "ids": [id], "sticky_arms": {}, "events": [], "decisions": []}
    redis = service.private_redis()
    eventually(lambda: not redis.keys("*:queue"))
    assert [redis.exists(keys.notes("e", id)) for id in ("anon-a81", "other")] == [0, 1]
    rows = logged(service.logs / "_events", 2) + decisions(service, "quick", 2)
    assert {row["unit"] for row in rows} == {None, "other"}
    assert not any(word in str(rows) for word in ("anon-a81", "user-17", "order-981"))
