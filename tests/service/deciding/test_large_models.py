"""A large model is stored in pieces, and only a process of its own ever loads it."""

import os
import signal
import subprocess

from harness.models import random_model
from harness.processes import eventually
from harness.traffic import wait_for_rows
from propense.store.trained.models import PIECE_BYTES
from propense_policies.trained.model import digest_of, dump_model


def helpers_of(service):
    [worker] = service.children("worker")
    found = subprocess.run(["pgrep", "-P", str(worker)], capture_output=True, text=True)
    return set(map(int, found.stdout.split()))


def test_a_large_model_from_its_upload_to_the_log(start_service):
    service, large = start_service(), dump_model(random_model(5000, width=32))
    redis = service.private_redis()
    assert len(large) > 2 * PIECE_BYTES
    assert "cut short" in service.http.put("/models/m", content=large[:-1]).text
    assert not redis.keys("*:file*")
    assert service.http.put("/models/m", content=large).json()["digest"] == digest_of(large)
    [file] = redis.keys("*:file*")
    assert (redis.hstrlen(file, 0), redis.ttl(file)) == (PIECE_BYTES, -1)

    for_uploads = helpers_of(service)
    service.put("e", policy={"type": "model", "name": "m"}, reward_window_s=1)
    [for_the_model] = helpers_of(service) - for_uploads
    told = service.choose_many("e", [{"context": {"age": n}} for n in range(20)])
    assert service.http.post("/preview", json={"experiment": "e"}).json()["slots"][0]["arms"]
    assert service.http.post("/ofrep/v1/evaluate/flags/e", json={"context": {}}).is_success
    assert 'propense_decisions_total{experiment="e"} 21' in service.http.get("/metrics").text
    logged = {row["decision_id"]: row for row in wait_for_rows(service.logs, "e", 21)}
    for one in told:
        row = logged[one["decision_id"]]
        assert (row["propensity"], row["model"]) == (one["propensity"], digest_of(large))

    os.kill(for_the_model, signal.SIGKILL)
    eventually(lambda: service.http.post("/choose", json={"experiment": "e"}).is_success)
    service.http.put("/models/m", content=dump_model(random_model(1))).raise_for_status()
    eventually(lambda: {service.choose("e")["arm"] for _ in range(5)} == {"item-0"})
    assert redis.hlen(file) == 1
