import json
import math

import pytest

from harness.models import random_model
from harness.traffic import in_parallel, wait_for_rows
from propense import evaluate
from propense_policies.trained.model import dump_model


def serve(service, name, model, **config):
    assert service.http.put(f"/models/{name}", content=dump_model(model)).is_success
    service.put(name, policy={"type": "model", "name": name}, **config)


def test_uploading_listing_and_deleting(service, name):
    url, policy = f"/models/{name}", {"type": "model", "name": name}
    assert service.http.put(f"/experiments/{name}", json={"policy": policy}).status_code == 404
    assert "not written by" in service.http.put(url, content=b"junk").json()["error"]["message"]
    assert service.http.put(url, content=dump_model(random_model(9))).status_code == 201
    assert service.http.get(url).json()["items"] == 9
    assert name in [model["name"] for model in service.http.get("/models").json()["models"]]
    service.put(name, policy=policy)
    assert service.http.delete(url).status_code == 409
    service.http.delete(f"/experiments/{name}")
    assert [service.http.delete(url).status_code for _ in "ab"] == [204, 404]


def test_requests_can_exclude_bring_arms_and_stick(service, name):
    serve(service, name, random_model(3))
    assert service.choose(name, exclude=["item-0", "item-2", "x"])["propensity"] == 1
    everything = {"experiment": name, "exclude": [f"item-{n}" for n in range(3)]}
    assert service.http.post("/choose", json=everything).status_code == 422
    assert service.choose(name, arms=["new", {"id": "newer"}], context={"a": 1})["arm"][:3] == "new"

    serve(service, name, random_model(2000), floor=1)
    first = service.choose(name, key="k")
    assert all(service.choose(name, key="k") == first for _ in range(10))
    assert service.choose(name, key="k", exclude=[first["arm"]])["propensity"] == 1 / 1999


def test_the_configured_arms_can_be_the_catalogue(service, name):
    arms = [f"item-{n}" for n in range(500, 10_500)]
    serve(service, name, random_model(1000), arms=arms, floor=1)
    assert service.choose(name)["propensity"] == pytest.approx(1e-4)


@pytest.mark.parametrize("stages", [1, 2])
def test_ips_on_the_policys_own_log_is_unbiased(service, name, stages, tmp_path):
    """The reward is 1 for the even items, so `uniform` is worth a half, whatever is served."""
    count, rows, floor = 400, 4000, 0.5
    model = random_model(count, stages, spread=0.8)
    serve(service, name, model, floor=floor, reward_window_s=2)

    def visit(connection, random):
        body = {"experiment": name, "context": {"user": f"u{random.randrange(3)}"}}
        if random.random() < 0.1:
            body["exclude"] = ["item-0", "item-1"]
        decision = connection.post("/choose", body)[1]
        if int(decision["arm"][5:]) % 2 == 0:
            assert connection.post("/reward", {"decision_id": decision["decision_id"]})[0] == 200
        return decision["decision_id"], decision["arm"], decision["propensity"]

    told = in_parallel(service.url, visit, rows)
    logged = wait_for_rows(service.logs, name, rows)
    assert sorted((r["decision_id"], r["arm"], r["propensity"]) for r in logged) == sorted(told)
    for row in logged:
        unlisted = row["other_probability"] * (count - len(row["arms"]))
        assert sum(row["probabilities"]) + unlisted == pytest.approx(1)

    (tmp_path / "model").write_bytes(dump_model(model))
    result = evaluate(service.logs, ["uniform", f"file:{tmp_path / 'model'}"], experiment=name)
    uniform, itself = result.policies
    # Weights are at most 1 / floor, so this is Hoeffding's bound at one in a billion.
    tolerance = math.sqrt(math.log(2e9) / (2 * rows)) / floor
    assert uniform.estimates["ips"].value == pytest.approx(0.5, abs=tolerance)
    assert uniform.diagnostics.mean_weight == pytest.approx(1, abs=tolerance)
    assert (result.audit.frequencies, uniform.diagnostics.unsupported_mass) == ("agree", 0)
    assert itself.lift.low < 0 < itself.lift.high


def test_a_record_does_not_grow_with_the_catalogue(redis_server, start_service):
    service = start_service("--redis-url", redis_server.url)

    def largest_record(name, count):
        serve(service, name, random_model(count))
        for _ in range(20):
            service.choose(name)
        buckets = redis_server.client.keys(f"*{{{name}}}:open:*")
        return max(len(value) for key in buckets for value in redis_server.client.hvals(key))

    # Eight sets of five and one stand-in, with ids of up to 13 bytes as JSON.
    assert max(largest_record("small", 1000), largest_record("large", 30_000)) < 41 * 13 + 300


def test_the_log_names_each_model_and_keeps_each_catalogue(service, name):
    for served, count in enumerate((300, 500), 1):
        serve(service, name, random_model(count), floor=1, reward_window_s=1 + served / 10)
        service.choose(name)
        rows = wait_for_rows(service.logs, name, served)
    assert (
        rows[1]["model"] == service.http.get(f"/models/{name}").json()["digest"] != rows[0]["model"]
    )
    assert json.loads(rows[0]["policy_parameters"])["name"] == name
    [late] = evaluate(service.logs, "always:item-499", experiment=name).policies
    assert late.diagnostics.unsupported_mass == 0.5
