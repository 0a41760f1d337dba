"""Shelves from a catalogue, alone and with the other features."""

import json
from collections import Counter
from random import Random

import numpy as np
import pyarrow.parquet as pq
import pytest

from harness.processes import eventually, run
from harness.traffic import assert_frequencies_match, wait_for_rows
from tests.support.shelves import (
    arms_of,
    buy,
    open_shop,
    past_purchases,
    preview,
    products,
    put_items,
    taste_of,
)


def shelves(service, name, count, **fields):
    return list(map(arms_of, service.choose_many(name, [{"slots": 5, **fields}] * count)))


def share_of(kind, pages):
    arms = [arm for page in pages for arm in page]
    return sum(arm.startswith(kind) for arm in arms) / len(arms)


def test_a_users_last_event_shapes_their_next_shelf(service, name):
    open_shop(service, name)
    assert share_of("wine", shelves(service, name, 20)) < 0.5
    buy(service, name, [(user := f"{name}-newcomer", "wine-1")])
    pages = shelves(service, name, 20, unit=user)
    assert share_of("wine", pages) > 0.7
    assert not any("wine-1" in page for page in pages)
    assert share_of("cocoa", shelves(service, name, 20, like=["cocoa-2"])) > 0.7

    passed_over = Counter(arm for page in pages for arm in page).most_common(1)[0][0]
    assert sum(passed_over in page for page in shelves(service, name, 20, unit=user)) < 10


def test_another_catalogues_events_say_nothing_of_items_with_the_same_ids(service, name):
    def finders(experiment, unit):
        return {one for arm in preview(service, experiment, unit=unit) for one in arm["found_by"]}

    open_shop(service, other := f"{name}-other")
    open_shop(service, name)
    assert finders(name, f"{other}-0").isdisjoint({"neighbours", "lately", "alike"})
    assert "neighbours" in finders(other, f"{other}-0")
    service.http.delete(f"/experiments/{other}").raise_for_status()
    service.http.delete(f"/catalogues/{other}").raise_for_status()


def test_filters_act_inside_retrieval(service, name):
    open_shop(service, name)
    buy(service, name, [(user := f"{name}-0", "beer-96")])
    narrow = {"category": ["beer", "wine"], "tags": "t0", "price": {"min": 91}}
    for page in shelves(service, name, 5, unit=user, filter=narrow):
        assert set(page) == {"beer-93", "beer-99", "wine-93", "wine-96", "wine-99"}
    assert "5 of" in service.refusal(name, unit=user, filter=narrow, slots=6)
    assert "'colour'" in service.refusal(name, filter={"colour": "red"})
    put_items(service, name, [{"id": "new", "features": {"colour": "red"}}])
    assert service.choose(name, filter={"colour": "red"})["arm"] == "new"
    assert (
        service.choose(
            name, arms=["tea-1", "beer-96", "unknown"], unit=f"{name}-1", exclude=["tea-1"]
        )["arm"]
        == "beer-96"
    )


def test_pins_blocks_caps_and_sticky_arms(service, name):
    settings = {"blocked": ["tea-0"], "caps": {"tea-1": {"count": 3}}, "sticky_s": 600}
    open_shop(service, name, **settings)
    slots = [{"id": "a", "pin": "wine-99"}, {"id": "b"}, {"id": "c"}]
    pages = [
        arms_of(service.choose(name, slots=slots, filter={"category": "tea"})) for _ in range(30)
    ]
    shown = Counter(arm for page in pages for arm in page)
    assert (shown["wine-99"], shown["tea-0"], shown["tea-1"]) == (30, 0, 3)

    first = arms_of(service.choose(name, slots=3, unit=(user := f"{name}-4")))
    assert arms_of(service.choose(name, slots=3, unit=user)) == first
    buy(service, name, [(user, first[0])])
    assert first[0] not in arms_of(service.choose(name, slots=3, unit=user))


def test_a_key_or_a_merge_brings_back_no_item_that_is_barred(service, name):
    open_shop(service, name)
    first = arms_of(service.choose(name, slots=3, key="page"))
    assert arms_of(service.choose(name, slots=3, key="page")) == first
    service.http.delete(f"/catalogues/{name}/items/{first[0]}").raise_for_status()
    assert first[0] not in arms_of(service.choose(name, slots=3, key="page"))

    buy(service, name, [(visitor := f"{name}-anon", "tea-99")])
    merge = {"unit": (user := f"{name}-user"), "also": visitor}
    service.http.post("/units/merge", json=merge).raise_for_status()
    assert "5 of" in service.refusal(name, unit=user, filter={"price": 99}, slots=6)


def test_propensities_match_the_draws_with_filters_and_exclusions(service, name):
    challenger = {"policy": {"type": "popular"}, "share": 0.3}
    open_shop(service, name, reward_window_s=1, challenger=challenger)
    slots = [{"id": "a"}, {"id": "b", "exclude": ["tea-1", "tea-2"]}, {"id": "c"}]
    request = {"slots": slots, "filter": {"price": {"max": 12}}, "exclude": ["tea-3"]}
    for _ in range(5):
        service.choose_many(name, [request | {"unit": f"{name}-{6 * n}"} for n in range(200)])
    rows = wait_for_rows(service.logs, name, 3_000)
    for slot in "abc":
        assert_frequencies_match([row for row in rows if row["slot"] == slot])
    bought = set(past_purchases(name))
    for row in rows:
        assert row["propensity"] == pytest.approx(
            row["probabilities"][row["arms"].index(row["arm"])]
        )
        assert not any((row["unit"], arm) in bought or arm == "tea-3" for arm in row["arms"])
        assert max(int(arm.partition("-")[2]) for arm in row["arms"]) <= 12


def test_erasure_reaches_the_retrievers(service, name):
    def finders():
        found = preview(service, name, like=["wine-98"])
        return [one["found_by"] for one in found if one["arm"] == "beer-97"]

    open_shop(service, name)
    buy(service, name, [(user := f"{name}-private", "wine-98"), (user, "beer-97")])
    eventually(lambda: any("like" in found_by for found_by in finders()))
    service.http.delete(f"/units/{user}").raise_for_status()
    eventually(lambda: not any("like" in found_by for found_by in finders()))


def test_a_log_of_shelves_judges_a_ranker_and_trains_a_challenger(service, name, tmp_path):
    open_shop(service, name, reward_window_s=3, floor=0.3, exclude_after=[])
    random, logs = Random(0), service.logs / f"experiment={name}"
    for _ in range(4):
        users = [f"{name}-{n}" for n in range(240)]
        pages = service.choose_many(name, [{"unit": user, "slots": 3} for user in users])
        rewards = [
            {"decision_id": page["decision_id"], "slot": slot["id"]}
            for user, page in zip(users, pages, strict=True)
            for slot in page["slots"]
            if random.random() < 0.5 * slot["arm"].startswith(taste_of(user))
        ]
        service.http.post("/reward/batch", json={"requests": rewards}).raise_for_status()
    rows = wait_for_rows(service.logs, name, 4 * 240 * 3)
    # The log must go on giving each item the features that it had when it was offered.
    put_items(service, name, [item | {"features": {"price": 0}} for item in products()])
    changes = service.logs / "_catalogues" / f"catalogue={name}"
    eventually(
        lambda: sum(pq.read_metadata(f).num_rows for f in changes.glob("*/*.parquet")) == 1_200
    )

    dearest = "scores:field=price,temperature=40,scale=1,floor=0"
    result = run("propense", "evaluate-logs", logs, "--policy", dearest, "--json")
    [judged] = json.loads(result.stdout)["policies"]
    truth, noise = 0, np.random.default_rng(0)
    for row in rows[::3]:
        prices = np.array([int(arm.partition("-")[2]) for arm in row["arms"]])
        shown = np.argsort(prices / 40 + noise.gumbel(size=(50, len(prices))))[:, -3:]
        fits = np.char.startswith(row["arms"], taste_of(row["unit"]))
        truth += 3 * 0.5 * fits[shown].mean() / len(rows[::3])
    assert judged["value"]["low"] < truth < judged["value"]["high"]
    # A page earns at most 3, and a slot's reward has a deviation of at most a half.
    error = 3 * 0.5 / judged["diagnostics"]["ess"] ** 0.5
    assert judged["estimates"]["snips"]["value"] == pytest.approx(truth, abs=4 * error)

    model = tmp_path / "shelf.model"
    result = run("propense", "train", logs, "--out", model, "--epochs", 3)
    assert result.returncode == 0, result.stderr
    service.http.put(f"/models/{name}", content=model.read_bytes()).raise_for_status()
    service.put(name, catalogue=name, policy={"type": "model", "name": name})
    likeliest = [one for n in range(12) for one in preview(service, name, unit=f"{name}-{n}")]
    assert any("model" in one["found_by"] for one in likeliest)
    assert share_of("juice", shelves(service, name, 5, unit=f"{name}-3")) > 0.7
