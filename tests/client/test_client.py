"""The client against a real service."""

import asyncio
import inspect
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.models import random_model
from propense import AsyncClient, Client, PropenseError, ServiceError
from propense_policies.trained.model import dump_model


@pytest.fixture
def client(service):
    with Client(service.url, deadline_s=30) as client:
        yield client


def test_choosing_and_rewarding(client, name):
    client.put_experiment(name, arms=["a", "b", "c"], policy={"type": "uniform"})
    choice = client.choose(name, context={"age": 41}, exclude=["a"], key="k", fallback="a")
    assert (choice.fell_back, choice.propensity, choice.version) == (False, 0.5, 1)
    assert client.choose(name, key="k") == choice
    with pytest.raises(ServiceError, match="reward_range") as refusal:
        client.reward(choice, 7)
    assert (refusal.value.status, refusal.value.code) == (422, "invalid_request")
    assert client.reward(choice, 0.5) == "recorded"
    assert client.reward(choice.decision_id) == "duplicate"
    assert client.reward("made-up") == "unknown"
    assert client.choose(name, arms=["z"]).arm == "z"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({}, "there is none named"), ({"context": {"when": object()}}, "not JSON serializable")],
)
def test_a_mistake_raises_only_without_a_fallback(client, caplog, arguments, cause):
    with pytest.raises((ServiceError, TypeError), match=cause):
        client.choose("missing", **arguments)
    choice = client.choose("missing", fallback="safe", **arguments)
    assert (choice.arm, choice.fell_back, choice.propensity) == ("safe", True, None)
    assert cause in choice.error
    assert cause in caplog.text
    assert client.reward(choice) == client.reward(choice.decision_id) == "skipped"


def test_values_from_numpy_and_pandas(client, name):
    counts = {"b": {"pulls": 5000.0, "reward_sum": np.float32(260)}}
    report = client.put_experiment(name, arms=np.array(["a", "b"]), initial_counts=counts)
    assert [arm["pulls"] for arm in report["arms"]] == [0, 5000]
    assert client.choose(name, key=uuid.uuid4(), exclude={"a"}).arm == "b"
    assert client.choose(name, context={"age": np.int64(41), "paid": np.True_}).decision_id
    with pytest.raises(ServiceError, match=r"context\.age: Input should be a finite number"):
        client.choose(name, context={"age": np.nan})


def test_a_rollout(client, name):
    client.put_model(name, dump_model(random_model(5)))
    assert client.model(name) in client.models()
    client.put_experiment(name, if_version=0, arms=["item-0", "item-1"])
    challenger = {"policy": {"type": "model", "name": name}, "share": 0.2}
    client.update_experiment(name, if_version=1, challenger=challenger)
    for stale in (0, 1):
        with pytest.raises(ServiceError) as refusal:
            client.put_experiment(name, if_version=stale)
        assert refusal.value.code == "stale_version"
    assert client.promote(name)["config"]["policy"]["type"] == "model"
    assert client.rollback(name, 1)["config"]["policy"]["type"] == "thompson"
    assert [one["source"] for one in client.versions(name, before=4, limit=2)] == [
        "promote",
        "patch",
    ]
    client.delete_model(name)
    client.delete_experiment(name)
    assert name not in [one["name"] for one in client.experiments()]


def test_a_name_cannot_change_the_path(client):
    with pytest.raises(PropenseError, match="name"):
        client.delete_experiment("../models/m")


def test_threads_and_tasks_share_a_client(client, service, name):
    async def from_tasks():
        async with AsyncClient(service.url, deadline_s=30) as shared:
            return await asyncio.gather(*(shared.choose(name) for _ in range(20)))

    client.put_experiment(name, arms=["a"])
    with ThreadPoolExecutor(4) as pool:
        choices = [*pool.map(client.choose, [name] * 20), *asyncio.run(from_tasks())]
    assert len({choice.decision_id for choice in choices}) == 40
    assert client.experiment(name)["decisions"] == 40


def test_an_async_client_outlives_its_event_loop(service, name):
    service.put(name, arms=["a"])
    client = AsyncClient(service.url, deadline_s=30)
    assert [asyncio.run(client.choose(name, fallback="b")).arm for _ in range(3)] == ["a"] * 3


def test_it_is_light_and_survives_a_fork(service, name):
    service.put(name, arms=["a"])
    program = f"""
import os, sys
from propense import Client
client = Client({service.url!r}, deadline_s=30)
client.choose({name!r})
child = os.fork()
client.choose({name!r})
if child:
    assert os.waitpid(child, 0)[1] == 0
    print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60).split()
    assert "httpx" in loaded
    assert not {"numpy", "pydantic", "fastapi", "redis", "pyarrow"}.intersection(loaded)
    assert service.get(name)["decisions"] == 3


def test_both_clients_have_the_same_methods():
    def methods(kind):
        return {name for name, _ in inspect.getmembers(kind) if not name.startswith("_")}

    assert methods(Client) - {"close"} == methods(AsyncClient) - {"aclose"}


def test_slots_activation_and_rewards_that_add_up(client, name):
    settings = {"reward_aggregation": "sum", "reward_range": [0, 9], "metrics": {"returned": {}}}
    client.put_experiment(name, arms=["a", "b"], sticky_s=60, **settings)
    slots = [{"id": "hero", "pin": "b"}, {}]
    page = client.choose(name, unit="u", slots=slots, deferred=True)
    assert [(slot.id, slot.arm, slot.propensity) for slot in page.slots] == [
        ("hero", "b", 1),
        ("1", "a", 1),
    ]
    assert [client.activate(page), client.activate(page)] == ["recorded", "duplicate"]
    assert client.choose(name, unit="u", slots=slots).source == "repeat"
    sent = [
        {"slot": "hero"},
        {"arm": "b"},
        *[{"arm": "a", "reward_id": "x"}] * 2,
        {"metric": "returned"},
    ]
    assert [client.reward(page, **fields) for fields in sent] == [
        *["recorded"] * 3,
        "duplicate",
        "recorded",
    ]
    assert [arm["reward_sum"] for arm in client.experiment(name)["arms"]] == [1, 2]

    fallback = client.choose("missing", slots=slots, fallback=["y", "z"])
    assert [(slot.id, slot.arm) for slot in fallback.slots] == [("hero", "y"), ("1", "z")]
    assert client.activate(fallback) == "skipped"


def test_many_choices_and_rewards_go_in_batches_and_fail_alone(client, name):
    client.put_experiment(name, arms=["a"])
    requests = [{"context": {"text": "x" * (3000 if n < 900 else 1)}} for n in range(2100)]
    requests[1:4] = {"exclude": ["a"]}, {"context": {"x": object()}}, {"arms": 1, "fallback": "z"}
    choices = client.choose_many(requests, experiment=name)
    assert [choices[1].status, choices[2].status, choices[3].arm] == [422, 422, "z"]
    assert len({choice.decision_id for choice in choices[4:]}) == 2096
    rewards = [{"choice": choice} for choice in choices[3:]]
    rewards[1]["reward"], rewards[2]["choice"] = 7, "made-up"
    skipped, wrong, unknown, *statuses = client.reward_many(rewards)
    assert (skipped, wrong.status, unknown, set(statuses)) == (
        "skipped",
        422,
        "unknown",
        {"recorded"},
    )
    [arm] = client.experiment(name)["arms"]
    assert (arm["pulls"], arm["reward_sum"]) == (2097, 2094)


def test_a_person_is_looked_up_and_erased_and_changes_are_audited(client, name):
    user, device = uuid.uuid4().int % 10**15, f"anon/{name}?"
    client.put_experiment(name, arms=[1, 2], policy={"type": "fixed", "arm": 2}, floor=0)
    assert client.choose(name, unit=device).arm == "2"
    assert client.merge(user, device) == "recorded"
    order = {"unit": user, "name": "purchase", "item": 2, "id": 0}
    assert client.send_events([order, order]) == ["recorded", "duplicate"]
    person = client.unit(device)
    assert (person["ids"], person["events"][0]["item"]) == (sorted([str(user), device]), "2")
    client.erase(user)
    assert client.unit(device)["events"] == client.unit(device)["decisions"] == []
    assert [(one["experiment"], one["version"]) for one in client.audit(name)] == [(name, 1)]
    assert client.history(name, "day")["step_s"] > client.history(name)["step_s"]
