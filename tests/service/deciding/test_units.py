"""Sticky units, holdouts, shadow mode and blocked arms."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.processes import eventually
from harness.traffic import wait_for_rows
from propense import PropenseError, evaluate

ARMS = [f"arm-{n}" for n in range(20)]
UNIFORM = {"arms": ARMS, "policy": {"type": "uniform"}}


def pulls(service, name):
    return sum(arm["pulls"] for arm in service.arms(name).values())


def test_a_unit_keeps_its_arm_past_the_window_and_its_repeats_count_with_its_draw(service, name):
    service.put(name, **UNIFORM, sticky_s=600, reward_window_s=1)
    first = service.choose(name, unit="u")
    wait_for_rows(service.logs, name, 1)
    again = service.choose(name, unit="u")
    assert (again["arm"], again["propensity"], again["source"]) == (first["arm"], 1, "repeat")
    service.reward(again).raise_for_status()
    arm = service.arms(name)[first["arm"]]
    assert (arm["pulls"], arm["reward_sum"], service.get(name)["decisions"]) == (1, 1, 2)
    rows = wait_for_rows(service.logs, name, 2)
    assert [(r["unit"], r["source"], r["reward"]) for r in rows] == [
        ("u", "drawn", 0),
        ("u", "repeat", 1),
    ]
    assert [row["draw_id"] for row in rows] == [None, first["decision_id"]]
    result = evaluate(service.logs, "uniform", experiment=name)
    assert (result.rows, result.logged_value, result.left_out) == (1, 1, {"repeat": 1})

    moved = service.choose(name, unit="u", exclude=[first["arm"]])
    assert (moved["propensity"], "source" in moved) == (1 / 19, False)
    assert service.choose(name, unit="u")["arm"] == moved["arm"]


def test_workers_that_get_a_new_unit_at_once_give_it_one_arm(start_service, redis_server, tmp_path):
    services = [start_service("--redis-url", redis_server.url, folder=tmp_path / n) for n in "ab"]
    services[0].put("e", **UNIFORM, sticky_s=600)
    requests = [{"unit": f"u{n // 2}", "slots": 2} for n in range(1000)]
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda service: service.choose_many("e", requests), services))
    pages = {
        (request["unit"], *(slot["arm"] for slot in told["slots"]))
        for replies in both
        for request, told in zip(requests, replies, strict=True)
    }
    assert len(pages) == 500
    assert pulls(services[0], "e") == 1000


def test_sticky_units_are_bounded_and_expire(service, name):
    service.put(name, **UNIFORM, sticky_s=600, max_sticky_units=50)
    service.choose_many(name, [{"unit": f"u{n}"} for n in range(200)])
    report = service.get(name)
    assert (report["sticky_units"], report["trouble"][0]["code"]) == (50, "sticky_units_full")
    assert service.choose(name, unit="u199")["source"] == "repeat"
    service.put(name, **UNIFORM, sticky_s=0.001)
    assert "source" not in service.choose(name, unit="u199")
    eventually(lambda: not service.redis.keys(f"*{{{name}}}:unit*"))


def test_of_a_units_prefetched_decisions_the_first_that_is_shown_teaches(service, name):
    service.put(name, **UNIFORM, sticky_s=600, reward_window_s=3)
    told = [service.choose(name, unit="u", deferred=True, context={"n": n}) for n in range(3)]
    assert {(one["arm"], one["propensity"]) for one in told} == {(told[0]["arm"], 0.05)}
    for decision in (told[1], told[0]):
        service.activate(decision).raise_for_status()
        service.reward(decision).raise_for_status()
    assert service.choose(name, unit="u")["source"] == "repeat"
    service.choose(name, unit="v", deferred=True)
    shown = service.choose(name, unit="v")
    assert (shown["propensity"], pulls(service, name)) == (0.05, 2)
    assert sum(arm["reward_sum"] for arm in service.arms(name).values()) == 1

    service.choose(name, unit="w", deferred=True)
    rows = wait_for_rows(service.logs, name, 7)
    assert [(row["source"], row["shown"]) for row in rows[:4]] == [
        ("repeat", True),
        ("drawn", True),
        ("drawn", False),
        ("repeat", True),
    ]
    assert (rows[4]["arm"], rows[5]["arms"]) == (shown["arm"], ARMS)
    assert "source" not in service.choose(name, unit="w")


def test_a_prefetched_draw_does_not_count_where_that_would_depend_on_its_arm(service, name):
    service.put(name, **UNIFORM, sticky_s=600)
    units = [{"unit": f"u{n}"} for n in range(60)]
    fetched = service.choose_many(name, [one | {"deferred": True} for one in units])
    shown = service.choose_many(name, [one | {"exclude": ARMS[10:]} for one in units])
    for first, second in zip(fetched, shown, strict=True):
        expected = ("repeat", 1) if first["arm"] in ARMS[:10] else (None, pytest.approx(0.1))
        assert (second.get("source"), second["propensity"]) == expected
        service.activate(first).raise_for_status()
    assert pulls(service, name) == sum("source" not in one for one in shown) > 0


def test_a_holdout_is_a_fixed_set_of_units_with_no_floor(service, name):
    def held_out(share, **settings):
        holdout = {"share": share, "policy": {"type": "fixed", "arm": "arm-3"}}
        service.put(name, arms=ARMS, floor=0.5, holdout=holdout, reward_window_s=1, **settings)
        told = service.choose_many(name, [{"unit": f"u{n}"} for n in range(1000)])
        held = {n: one for n, one in enumerate(told) if one.get("source") == "holdout"}
        assert {(one["arm"], one["propensity"]) for one in held.values()} == {("arm-3", 1)}
        return held.keys()

    first = held_out(0.2, challenger={"policy": {"type": "ucb"}}, sticky_s=600)
    assert abs(len(first) - 200) < 5 * 160**0.5
    assert pulls(service, name) == 1000 - len(first)
    rows = [row for row in wait_for_rows(service.logs, name, 1000) if row["source"] == "holdout"]
    assert {(row["policy"], row["floor"], row["challenger"]) for row in rows} == {
        ("fixed", 0, None)
    }
    assert evaluate(service.logs, "challenger", experiment=name).rows == 1000 - len(first)
    assert held_out(0.2, sticky_s=600) == first < held_out(0.4, sticky_s=600)
    assert "source" not in service.choose(name)


def test_a_holdout_needs_a_plain_policy_with_known_arms(service, name):
    for policy, sign in (
        ({"type": "ucb"}, "use a challenger"),
        ({"type": "fixed", "arm": "z"}, "holdout: 'z'"),
    ):
        reply = service.http.put(
            f"/experiments/{name}", json={"arms": ["a"], "holdout": {"policy": policy}}
        )
        assert (reply.status_code, sign in reply.text) == (422, True)


@pytest.mark.parametrize("kind", ["thompson", "auto"])
def test_shadow_mode_serves_the_baseline_and_learns_from_it(service, name, kind):
    settings = {"arms": ["a", "b", "c"], "policy": {"type": kind}, "sticky_s": 60}
    service.put(name, **settings, mode="shadow", reward_window_s=2)
    told = service.choose_many(name, [{"baseline": "ab"[n % 2], "unit": "u"} for n in range(100)])
    assert Counter((d["arm"], d["propensity"], d["source"]) for d in told) == {
        (arm, 1, "baseline"): 50 for arm in "ab"
    }
    rewards = [{"decision_id": decision["decision_id"]} for decision in told[1::2]]
    service.http.post("/reward/batch", json={"requests": rewards}).raise_for_status()
    page = service.choose(name, baseline="c", slots=[{}, {"pin": "a"}, {"baseline": "b"}])
    assert [slot["arm"] for slot in page["slots"]] == ["c", "a", "b"]
    for fields, sign in (
        ({}, "baseline: in shadow mode, give"),
        ({"baseline": "z"}, "'z' is excluded or is not an arm"),
        ({"baseline": "a", "slots": 2}, "slots.1.baseline: in shadow mode"),
        ({"slots": [{"baseline": "a"}] * 2}, "already fills another slot"),
    ):
        assert sign in service.refusal(name, **fields)
    wait_for_rows(service.logs, name, 103)
    with pytest.raises(PropenseError, match="103 rows of shadow or Apprentice mode"):
        evaluate(service.logs, "uniform", experiment=name)

    service.put(name, **settings)
    assert "source" not in service.choose(name, baseline="a", deferred=True)
    eventually(
        lambda: (arms := service.arms(name))["b"]["probability"] > 10 * arms["a"]["probability"]
    )


def test_a_blocked_arm_reaches_nobody_and_a_rollback_keeps_it_so(service, name):
    fixed = {"type": "fixed", "arm": "a"}
    settings = {"arms": ["a", "b", "c"], "policy": fixed, "floor": 0, "sticky_s": 600}
    service.put(name, **settings, holdout={"share": 0.5, "policy": fixed})
    requests = [{"key": "k"}, {"arms": ["a", "b"]}, {"slots": [{"pin": "a"}]}]
    requests += [{"unit": f"u{n}"} for n in range(20)]
    assert {one["arm"] for one in service.choose_many(name, requests)} == {"a"}
    service.http.patch(f"/experiments/{name}", json={"blocked": ["a"]}).raise_for_status()
    for _ in range(4):  # on both workers
        assert "a" not in {one["arm"] for one in service.choose_many(name, requests)}
    assert "`blocked`" in service.refusal(name, arms=["a"])
    report = service.http.post(f"/experiments/{name}/rollback").raise_for_status().json()
    assert (report["config"]["blocked"], report["arms"][0]["probability"]) == (["a"], 0)

    service.put(name, **settings, mode="shadow", blocked=["a"])
    assert "'a' is blocked" in service.refusal(name, baseline="a")
    service.put(name, **settings)
    assert service.choose(name, arms=["a"])["arm"] == "a"
