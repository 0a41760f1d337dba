"""Large requests, which a worker's helper answers just as the worker would."""

import json
import os
import re
import signal
import subprocess

from harness.processes import eventually, is_alive, keys_file
from harness.traffic import wait_for_rows

ARMS = [{"id": f"item-{n}", "features": {"title": f"Title {n}" * 8}} for n in range(2000)]
KEY, SITE = "an-admin-key-for-tests", "https://news.example"


def helpers_of(service):
    [worker] = service.children("worker")
    listing = subprocess.run(["pgrep", "-P", str(worker)], capture_output=True, text=True)
    return list(map(int, listing.stdout.split()))


def test_the_helper_answers_for_its_worker_and_is_replaced(start_service):
    service = start_service("--cors-origins", SITE, PROPENSE_ADMIN_KEYS=KEY)
    service.put("e", arms=["a"], reward_window_s=1)
    service.choose("e")
    assert not helpers_of(service)

    body = {"experiment": "e", "arms": ARMS}
    reply = service.http.post("/choose", json=body, headers={"origin": SITE})
    assert reply.headers.get_list("access-control-allow-origin") == [SITE]
    assert service.http.post("/choose", json=body, headers={"authorization": ""}).status_code == 401
    assert service.refusal("e", arms=ARMS + ARMS[:1]) == "arms: 'item-0' is listed more than once"
    [first] = helpers_of(service)
    os.kill(first, signal.SIGKILL)
    eventually(lambda: not helpers_of(service))

    assert service.put("e", arms=ARMS, reward_window_s=1)["version"] == 2
    small, large, page = service.choose_many("e", [{}, {"arms": ARMS}, {"slots": 2}])
    [wide] = service.choose_many("e", [{"slots": 20}])  # small to send, and long to fill
    assert len({slot["arm"] for slot in wide["slots"]}) == 20
    assert service.refusal("e", slots=[{"pin": "x"}] + [{}] * 19).startswith("slots.0.pin")
    rows = {row["decision_id"]: row for row in wait_for_rows(service.logs, "e", 26)}
    for told in (reply.json(), small, large):
        assert rows[told["decision_id"]]["propensity"] == told["propensity"]
    assert len(json.loads(rows[page["decision_id"]]["arm_features"])) == len(ARMS)
    metrics = service.http.get("/metrics").text
    assert re.search(r'propense_decisions_total\{experiment="e"\} 6\.0', metrics)

    [second] = helpers_of(service)
    assert service.stop() == 0
    eventually(lambda: not is_alive(second))


def test_a_helper_that_starts_while_the_keys_file_is_faulty_takes_its_worker_s_word(
    start_service, tmp_path
):
    file = keys_file(tmp_path / "keys.toml", {"ops": (KEY, "admin")})
    service = start_service("--keys-file", file)
    service.http.headers["x-api-key"] = KEY
    service.put("e", arms=["a"])
    (tmp_path / "keys.toml").write_text("[keys")
    assert service.choose("e", arms=ARMS)["arm"].startswith("item-")


def test_a_large_status_is_made_in_the_helper_from_the_second_time(start_service):
    service = start_service()
    first = service.put("e", arms=[f"arm-{n}" for n in range(1000)])
    assert not helpers_of(service)
    assert service.get("e") == first
    assert helpers_of(service)
    assert service.http.get("/experiments/e/versions?limit=0").status_code == 422
    assert service.http.delete("/experiments/e").status_code == 204
