import re
import time

from prometheus_client.parser import text_string_to_metric_families

from harness.processes import eventually
from harness.traffic import send_visitors


def scrape(service):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(service.http.get("/metrics").text)
        for sample in family.samples
    }


def test_metrics_add_up_over_workers(service, name):
    before = scrape(service)
    service.put(name, arms=["a"])
    told = send_visitors(service.url, name, {"a": 1}, 200)
    service.reward(told[0])
    service.reward({"decision_id": "nonsense"})
    service.put(name, arms=["a"], reward_window_s=1)
    late = service.choose(name, key="k")
    time.sleep(1.01)
    service.reward(late)

    after = scrape(service)

    def added(*series):
        return after[series] - before.get(series, 0)

    assert added("propense_decisions_total", name) == 201
    outcomes = ("recorded", "duplicate", "late", "unknown")
    assert [added("propense_rewards_total", outcome) for outcome in outcomes] == [200, 1, 1, 1]
    assert added("propense_request_seconds_count", "/choose") == 201
    assert added("propense_batch_size_sum") >= 403


def test_a_missing_archiver_and_a_dead_store_show(redis_server, start_service):
    service = start_service("--redis-url", redis_server.url)
    service.put("e", arms=["a"], reward_window_s=1)
    service.choose("e")
    assert service.http.get("/readyz").status_code == 200
    eventually(lambda: scrape(service)["propense_archive_lag_seconds", "e"] > 0.5)

    redis_server.kill()
    refused = service.http.post("/choose", json={"experiment": "e"})
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    metrics = scrape(service)
    assert (metrics["propense_store_up",], metrics["propense_store_errors_total",]) == (0, 1)
    assert service.http.get("/readyz").status_code == 503
    assert service.http.get("/healthz").status_code == 200

    redis_server.start()
    service.choose("e")
    assert service.get("e")["decisions"] == 2


def test_the_openapi_document_is_whole_and_its_examples_work(service):
    reply = service.http.get("/openapi.json")
    spec = reply.json()
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', reply.text)) <= set(
        spec["components"]["schemas"]
    )
    service.put("headline", arms=["a", "b"])

    def examples(path):
        content = spec["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        return [example["value"] for example in content["examples"].values()]

    assert {service.http.post("/choose", json=e).status_code for e in examples("/choose")} == {200}
    assert service.http.post("/reward", json=examples("/reward")[1]).status_code == 200
    assert service.http.get("/docs").status_code == 200
