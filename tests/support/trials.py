"""Trials between two fixed policies on a real service, and their verdicts."""

import time

import pytest

from harness.processes import eventually
from propense import evaluate

WINDOW_S = 3
A, B = ({"type": "fixed", "arm": arm} for arm in "ab")


def start(service, name, challenger=None, **config):
    """An automatic trial, in which the champion shows `a` and the challenger `b`."""
    trial = {"policy": B, "share": 0.5, "automatic": True, "min_duration_s": 0} | (challenger or {})
    plain = {"arms": ["a", "b"], "policy": A, "reward_window_s": WINDOW_S, "floor": 0}
    service.put(name, **plain | config, challenger=trial)


def units(count, **fields):
    return [{"unit": f"u{number}", **fields} for number in range(count)]


def send_rewards(service, rewards):
    """The results of these requests."""
    replies = (
        service.http.post("/reward/batch", json={"requests": rewards[start : start + 500]})
        for start in range(0, len(rewards), 500)
    )
    return [result for reply in replies for result in reply.raise_for_status().json()["results"]]


def after_the_window():
    time.sleep(WINDOW_S + 0.1)


def verdict(service, name):
    return service.http.get(f"/experiments/{name}/verdict").raise_for_status().json()["challenger"]


def counted(service, name, rows):
    return eventually(lambda: (found := verdict(service, name))["rows"] >= rows and found)


def all_archived(service, name):
    eventually(lambda: not service.redis.exists(f"propense:{{{name}}}:closing"))
    meta = f"propense:{{{name}}}:meta"
    eventually(lambda: len(set(service.redis.hmget(meta, "losses", "losses_logged"))) == 1)


def promote(service, name):
    return service.http.post(f"/experiments/{name}/promote", json={"require": "better"})


def newest(service, name):
    return service.http.get(f"/experiments/{name}/versions").json()["versions"]


def automatic_step(service, name):
    """The version that ends the trial."""
    eventually(lambda: verdict(service, name) is None)
    return newest(service, name)[0]


def trouble(service, name):
    return {one["code"]: one["message"] for one in service.get(name)["trouble"]}


def assert_agrees(live, logs, name, **options):
    """That a live verdict is what `evaluate-logs` says of the log, with no options by default."""
    evaluation = evaluate(logs, "challenger", experiment=name, **options).to_dict()
    [result] = evaluation["policies"]
    assert (evaluation["method"], list(result["guardrails"])) == (
        live["method"],
        list(live["guardrails"]),
    )
    pairs = [(live, result | {"rows": evaluation["rows"]})]
    pairs += zip(live["guardrails"].values(), result["guardrails"].values(), strict=True)
    for found, offline in pairs:
        for field in ("rows", "verdict", "per", "lost", "safe"):
            assert found.get(field) == offline[field], field
        for field in ("lift", "gain"):
            assert found[field] == pytest.approx({end: offline[field][end] for end in found[field]})
