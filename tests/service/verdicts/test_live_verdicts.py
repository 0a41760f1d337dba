"""A trial's live verdict, and what follows from it, on a real service."""

from random import Random

import pytest
from typer.testing import CliRunner

from harness.models import random_model
from harness.processes import eventually
from propense.cli.main import app
from propense.store.archiving import closed
from propense_policies.trained.model import dump_model
from tests.support.archiving import archive
from tests.support.trials import assert_agrees, counted, newest, promote, verdict

COMPLAINT = {"complaint": {"better": "lower", "guardrail": True, "margin": 0.15}}


def start_trial(service, name, **challenger):
    """The champion shows `a`, and the challenger `b`."""
    service.put(
        name,
        arms=["a", "b"],
        policy={"type": "fixed", "arm": "a"},
        challenger={"policy": {"type": "fixed", "arm": "b"}, "share": 0.5, **challenger},
        metrics=COMPLAINT,
        reward_window_s=2,
    )


def visit(service, name, count, clicks, complaints=None, seed=0):
    random = Random(seed)
    for _ in range(count // 200):
        requests = [{"unit": f"u{random.randrange(300)}"} if n % 4 else {} for n in range(200)]
        rewards = [
            {"decision_id": decision["decision_id"], **fields}
            for decision in service.choose_many(name, requests)
            for rates, fields in ((clicks, {}), (complaints or {}, {"metric": "complaint"}))
            if random.random() < rates.get(decision["arm"], 0)
        ]
        service.http.post("/reward/batch", json={"requests": rewards}).raise_for_status()


def test_the_verdict_is_that_of_evaluate_logs_and_gates_promotion(service, name):
    service.put(name, arms=["a", "b"])
    assert verdict(service, name) is None
    start_trial(service, name)
    assert (verdict(service, name)["rows"], promote(service, name).status_code) == (0, 409)

    visit(service, name, 600, {"a": 0.2, "b": 0.6}, {"a": 0.1, "b": 0.1})
    counted(service, name, 600)
    challenger = service.get(name)["config"]["challenger"]
    changes = {"arms": ["a", "b", "c"], "challenger": challenger | {"share": 0.3}}
    service.http.patch(f"/experiments/{name}", json=changes).raise_for_status()
    visit(service, name, 600, {"a": 0.2, "b": 0.6}, {"a": 0.1, "b": 0.1}, seed=1)
    live = counted(service, name, 1200)
    assert (live["verdict"], live["since_version"]) == ("better", 2)
    assert_agrees(live, service.logs / f"experiment={name}", name)

    changes = {"challenger": challenger | {"method": "asymptotic"}}
    service.http.patch(f"/experiments/{name}", json=changes).raise_for_status()
    live = verdict(service, name)
    assert_agrees(live, service.logs / f"experiment={name}", name, method="asymptotic")
    gauge = f'propense_trial_verdict{{experiment="{name}",guardrail="",verdict="better"}} 1.0'
    assert gauge in service.http.get("/metrics").text
    shown = CliRunner().invoke(app, ["experiments", "verdict", name, "--url", service.url]).stdout
    assert "guardrail complaint" in shown

    assert (
        service.http.post(f"/experiments/{name}/promote", json={"requires": 1}).status_code == 422
    )
    assert promote(service, name).json()["config"]["policy"]["arm"] == "b"
    assert (newest(service, name)[0]["evidence"], verdict(service, name)) == (live, None)


def test_a_worse_guardrail_bars_promotion_and_a_new_trial_starts_from_nothing(service, name):
    start_trial(service, name)
    visit(service, name, 600, {"a": 0.2, "b": 0.7}, {"b": 0.5})
    live = counted(service, name, 600)
    assert (live["verdict"], live["guardrails"]["complaint"]["verdict"]) == ("better", "worse")
    assert "guardrail 'complaint' is worse" in promote(service, name).json()["error"]["message"]

    visit(service, name, 200, {"b": 1})  # These close during the next trial, and are not of it.
    service.http.patch(f"/experiments/{name}", json={"challenger": None})
    start_trial(service, name)
    assert verdict(service, name)["rows"] == 0
    visit(service, name, 400, {"a": 0.5, "b": 0.5})
    assert counted(service, name, 400)["rows"] == 400


def test_harm_that_is_too_rare_for_the_asymptotic_method_still_counts(service, name):
    start_trial(service, name, method="asymptotic", share=0.1)
    visit(service, name, 1600, {"a": 0.2, "b": 0.7}, {"b": 0.2})
    assert counted(service, name, 1600)["guardrails"]["complaint"]["verdict"] == "worse"


def test_a_replaced_model_file_starts_a_new_trial(service, name):
    def upload(seed):
        file = dump_model(random_model(5, seed=seed))
        service.http.put(f"/models/{name}", content=file).raise_for_status()

    upload(0)
    start_trial(service, name, policy={"type": "model", "name": name})
    visit(service, name, 200, {"a": 0.5})
    counted(service, name, 200)
    upload(1)
    assert verdict(service, name)["rows"] == 0


def test_automatic_steps_happen_once_across_replicas(redis_server, start_service, tmp_path):
    first, second = (
        start_service("--redis-url", redis_server.url, folder=tmp_path / one) for one in "12"
    )
    trials = {
        "better": ({"a": 0.2, "b": 0.7}, {}, "automatic promotion", "b"),
        "worse": ({"a": 0.7, "b": 0.2}, {}, "automatic end", "a"),
        "harmful": ({"a": 0.2, "b": 0.7}, {"b": 0.5}, "automatic end", "a"),
    }
    for name, (clicks, complaints, _, _) in trials.items():
        start_trial(first, name, automatic=True)
        visit(second, name, 600, clicks, complaints)
    wait_until_closed(redis_server, "harmful")
    archive(redis_server.url, tmp_path / "logs")

    for name, (_, _, source, arm) in trials.items():
        eventually(lambda name=name: verdict(first, name) is None)
        step, _ = newest(second, name)
        assert (step["source"], step["config"]["policy"]["arm"]) == (source, arm)
        assert step["evidence"]["rows"] == 600
    undone = first.http.post("/experiments/better/rollback").json()["config"]
    assert (undone["policy"]["arm"], undone["challenger"].get("automatic")) == ("a", None)


def wait_until_closed(redis_server, name):
    client = redis_server.client
    [last] = client.zrange(f"propense:{{{name}}}:closing", -1, -1)
    eventually(lambda: client.time()[0] > int(last))


def test_an_archiver_that_dies_neither_loses_nor_repeats_a_row(
    redis_server, start_service, tmp_path, monkeypatch
):
    async def die(*_):
        raise SystemError

    service, logs = start_service("--redis-url", redis_server.url), tmp_path / "logs"
    start_trial(service, "e")
    monkeypatch.setattr(closed, "LEASE_US", 0)
    for rows in (200, 400):
        visit(service, "e", 200, {"a": 0.3, "b": 0.4}, {"b": 0.1}, seed=rows)
        wait_until_closed(redis_server, "e")
        with monkeypatch.context() as crashing:
            crashing.setattr(closed.Claim, "release", die)
            with pytest.raises(SystemError):
                archive(redis_server.url, logs)
        assert verdict(service, "e")["rows"] == rows - 200
        archive(redis_server.url, logs)
    assert_agrees(verdict(service, "e"), logs, "e")
