"""/choose/batch and /reward/batch."""

import asyncio
import time

import pytest

from propense.api.deciding import each
from propense.domain import limits


def results(service, path, requests):
    return service.http.post(path, json={"requests": requests}).raise_for_status().json()["results"]


def outline(replies):
    return [one.get("arm") or one.get("status") or one["error"]["code"] for one in replies]


def test_a_bad_request_fails_alone_and_the_order_is_kept(service, name):
    service.put(name, reward_aggregation="last")
    good = [{"experiment": name, "arms": [arm], "key": arm} for arm in "ab"]
    bad = [{"experiment": "absent"}, {"experiment": name, "arms": 3}, None]
    told = results(service, "/choose/batch", [good[0], *bad, good[1], good[0]])
    assert outline(told) == ["a", "unknown_experiment", *["invalid_request"] * 2, "b", "a"]
    assert (told[0], told[1]["error"]["status"]) == (told[-1], 404)
    assert told[2]["error"]["message"].startswith("arms:")

    by_id = {"decision_id": told[0]["decision_id"]}
    rewards = [{"experiment": name, "key": "a", "reward": 1}, by_id | {"reward": 9}, {}]
    rewards += [{"decision_id": "x"}, by_id | {"reward": 0.25}]
    assert outline(results(service, "/reward/batch", rewards)) == [
        "recorded",
        *["invalid_request"] * 2,
        "unknown_decision",
        "recorded",
    ]
    assert (service.get(name)["decisions"], service.arms(name)["a"]["reward_sum"]) == (2, 0.25)


@pytest.mark.parametrize("path", ["/choose/batch", "/reward/batch"])
def test_a_batch_of_the_wrong_shape_is_refused_whole(service, path):
    assert results(service, path, []) == []
    for body in (
        [],
        {},
        {"requests": {}},
        {"requests": [], "x": 1},
        {"requests": [{}] * (limits.BATCH + 1)},
    ):
        assert service.http.post(path, json=body).status_code == 422
    assert service.http.post(path, content=b"{").status_code == 422
    assert service.http.get(path).status_code == 405


def test_others_get_a_turn_between_a_batchs_slow_requests():
    order = []

    async def slow(item):
        time.sleep(0.01)  # noqa: ASYNC251 (it stands for work)
        order.append(item)

    async def other():
        for _ in range(5):
            await asyncio.sleep(0)
        order.append("other")

    async def both():
        await asyncio.gather(each(slow, range(12)), other())

    asyncio.run(both())
    assert order.index("other") <= 6
