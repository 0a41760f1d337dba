"""Several slots in one decision."""

import json
from collections import defaultdict
from random import Random

import pytest

from harness.models import random_model
from harness.processes import eventually
from harness.traffic import assert_frequencies_match, wait_for_rows
from propense import evaluate
from propense_policies.trained.model import dump_model
from tests.support.policies import FOR_ANY_ARMS

ARMS = [f"item-{n}" for n in range(6)]
SLOTS = [
    {"id": "hero", "exclude": ["item-5"], "features": {"size": 3}},
    {"id": "ad", "pin": "item-0"},
    {"id": "side", "exclude": ["item-1", "item-2", "item-3"]},
    {"id": "foot"},
]


def click(service, decisions, rate_of, random):
    rewards = [
        {"decision_id": decision["decision_id"], "slot": slot["id"]}
        for decision in decisions
        for slot in decision["slots"]
        if random.random() < rate_of(slot["id"], slot["arm"])
    ]
    service.http.post("/reward/batch", json={"requests": rewards}).raise_for_status()


def rows_by_slot(service, name, told):
    """The log's rows, once they are known to say what each caller was told."""
    count = sum(len(one["slots"]) for one in told)
    rows, by_slot = wait_for_rows(service.logs, name, count), defaultdict(list)
    assert sorted((r["decision_id"], r["slot"], r["arm"], r["propensity"]) for r in rows) == sorted(
        (one["decision_id"], *slot.values()) for one in told for slot in one["slots"]
    )
    assert all(len({slot["arm"] for slot in one["slots"]}) == len(one["slots"]) for one in told)
    for row in rows:
        assert row["probabilities"][row["arms"].index(row["arm"])] == row["propensity"]
        by_slot[row["slot"]].append(row)
    return by_slot


@pytest.mark.parametrize("kind", [*FOR_ANY_ARMS, "model"])
def test_each_slots_frequencies_agree_with_its_propensities(service, name, kind):
    policy = {"type": kind} | {"fixed": {"arm": "item-4"}, "model": {"name": "six"}}.get(kind, {})
    service.http.put("/models/six", content=dump_model(random_model(6))).raise_for_status()
    challenger = {"policy": {"type": "softmax"}, "share": 0.3}
    service.put(name, policy=policy, floor=0.1, challenger=challenger, reward_window_s=2)
    random, told = Random(0), []
    arms = [{"id": arm, "score": place} for place, arm in enumerate(ARMS)]
    for _ in range(4):
        visits = [
            {"arms": arms, "slots": SLOTS, "context": {"age": 20 + n % 3}} for n in range(150)
        ]
        told += (some := service.choose_many(name, visits))
        click(service, some, lambda slot, arm: ARMS.index(arm) / 6, random)

    by_slot = rows_by_slot(service, name, told)
    assert {(r["arm"], r["propensity"], *r["arms"]) for r in by_slot["ad"]} == {
        ("item-0", 1, "item-0")
    }
    eligible = {"hero": ARMS[1:5], "side": ARMS[4:], "foot": ARMS[1:]}
    for slot, arms in eligible.items():
        assert_frequencies_match(by_slot[slot])
        for row in by_slot[slot]:
            assert row["arms"] == arms
            assert min(row["probabilities"]) >= 0.1 / len(arms)
            assert sum(row["probabilities"]) == pytest.approx(1)
            mixed = 0.7 * row["champion_propensity"] + 0.3 * row["challenger_propensity"]
            assert row["propensity"] == pytest.approx(mixed)
    first = by_slot["hero"][0]
    assert (json.loads(first["slot_features"]), by_slot["foot"][0]["context"]) == (
        {"size": 3},
        first["context"],
    )
    report = service.get(name)
    assert (report["decisions"], sum(arm["pulls"] for arm in report["arms"])) == (600, 2400)


@pytest.mark.parametrize("stages", [1, 2])
def test_a_large_catalogue_fills_slots_with_short_rows(service, name, stages, tmp_path):
    (file := tmp_path / "model").write_bytes(dump_model(random_model(600, stages)))
    service.http.put(f"/models/{name}", content=file.read_bytes()).raise_for_status()
    service.put(
        name,
        policy={"type": "model", "name": name},
        floor=0.5,
        reward_window_s=1,
        blocked=["item-9"],
    )
    told = service.choose_many(name, [{"slots": SLOTS, "context": {"user": "u3"}}] * 300)
    by_slot = rows_by_slot(service, name, told)
    others = chance = 0
    for row in by_slot["side"]:
        listed = dict(zip(row["arms"], row["probabilities"], strict=True))
        assert {arm for arm, p in listed.items() if not p} == {*ARMS[:4], "item-9"}
        assert len(listed) < 150
        assert row["other_probability"] >= 0.5 / 595
        assert sum(listed.values()) + row["other_probability"] * (
            600 - len(listed)
        ) == pytest.approx(1)
        others += row["propensity"] == row["other_probability"]
        chance += 1 - sum(p for p in listed.values() if p > row["other_probability"])
    assert abs(others - chance) < 5 * (300 / 4) ** 0.5

    result = evaluate(service.logs, [f"file:{file}", "uniform"], experiment=name)
    assert (result.rows, result.decisions, result.audit.frequencies) == (1200, 300, "agree")
    assert result.policies[1].diagnostics.mean_weight == pytest.approx(1, abs=0.2)


def test_a_count_gives_numbered_slots_and_a_key_gives_them_again(service, name):
    service.put(name, arms=ARMS, policy={"type": "uniform"})
    first = service.choose(name, slots=3, key="k")
    assert [(slot["id"], slot["propensity"]) for slot in first["slots"]] == [
        (n, 1 / 6) for n in "012"
    ]
    assert first["arm"] == first["slots"][0]["arm"]
    assert service.choose(name, slots=3, key="k") == first
    again = service.choose(name, slots=3, key="k", exclude=[first["slots"][2]["arm"]])
    assert again["decision_id"] != first["decision_id"]
    assert "slots" not in service.choose(name, key="k")


def test_a_reward_names_its_slot_or_its_arm(service, name):
    service.put(name, arms=ARMS)
    page, plain = service.choose(name, slots=2), service.choose(name, arms=["z"])
    top, low = (slot["arm"] for slot in page["slots"])
    statuses = [
        service.reward(page, **fields).json()["status"]
        for fields in ({"slot": "1", "reward": 0.5}, {"arm": low}, {"arm": top, "slot": "0"})
    ]
    assert statuses == ["recorded", "duplicate", "recorded"]
    assert [service.arms(name)[arm]["reward_sum"] for arm in (top, low)] == [1, 0.5]
    for decision, fields, sign in (
        (page, {}, "slot: say which"),
        (page, {"slot": "2"}, "slot: it is none"),
        (page, {"slot": "0", "arm": low}, "slot: it is none"),
        (plain, {"slot": "0"}, "has no slots"),
        (plain, {"arm": "y"}, "its arm is 'z'"),
    ):
        reply = service.reward(decision, **fields)
        assert (reply.status_code, sign in reply.text) == (422, True), reply.text
    assert service.reward(plain, arm="z").json() == {"status": "recorded"}


def test_slots_that_cannot_be_filled_are_refused(service, name):
    service.put(name, arms=["a", "b", "c"])
    only_a = {"exclude": ["b", "c"]}
    for slots, sign in (
        (4, "4 need as many different arms, and 3 are eligible"),
        (0, "slots: Input should be greater"),
        (51, "slots: Input should be less"),
        ([], "slots: List should have at least 1"),
        ("3", "slots: Input should be"),
        ([{"id": "x"}, {"id": "x"}], "two have the id 'x'"),
        ([{"pin": "a"}, {"pin": "a"}], "two have the pin 'a'"),
        ([{}, {"pin": "z"}], "slots.1.pin: 'z' is excluded or is not an arm"),
        ([{"pin": "b", **only_a}], "slots.0.pin: 'b' is excluded"),
        ([only_a, only_a], "no way to give each a different arm"),
        ([only_a, {"pin": "a"}], "no way to give each a different arm"),
        ([{"size": 1}], "slots.0.size: unknown field"),
    ):
        assert sign in service.refusal(name, slots=slots)
    assert [
        s["arm"] for s in service.choose(name, slots=[{"pin": "c"}, {"pin": "a"}])["slots"]
    ] == ["c", "a"]
    assert service.choose(name, slots=[{}, {}, only_a])["slots"][2] == {
        "id": "2",
        "arm": "a",
        "propensity": 1,
    }


@pytest.mark.parametrize("kind", ["thompson", "linucb", "auto"])
def test_an_arm_is_not_blamed_for_a_low_slot(service, name, kind):
    """`good` is mostly held in the low slot, where it earns less than `poor` does on top."""
    service.put(name, arms=["good", "poor"], policy={"type": kind})
    worth, seen, random = {"good": 0.9, "poor": 0.5}, {"0": 1, "1": 0.25}, Random(0)
    for pin, count in (("poor", 1000), ("good", 200)):
        told = service.choose_many(name, [{"slots": [{"pin": pin}, {}]}] * count)
        click(service, told, lambda slot, arm: worth[arm] * seen[slot], random)
    report = service.get(name)
    assert report["arms"][0]["mean"] < report["arms"][1]["mean"]
    assert [slot["id"] for slot in report["slots"]] == ["0", "1"]
    assert report["slots"][1]["visibility"] == pytest.approx(0.25, abs=0.07)

    def good_is_on_top():
        page = service.choose(name, slots=2, deferred=True)
        return page["arm"] == "good" and page["propensity"] > 0.9

    eventually(good_is_on_top)
