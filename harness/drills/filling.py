"""Fills Redis under traffic: first with one experiment's long windows, and then to the brim."""

import secrets
import time

from redis import Redis

from harness.drills.ledger import Ledger
from harness.processes import Service, eventually

_BRIM = 0.95


def fill(service: Service, redis_url: str, ledger: Ledger) -> None:
    name, wrong = f"greedy-{secrets.token_hex(4)}", ledger.wrong_replies
    # These stay whole in Redis, as they wait to be shown to sticky units.
    service.put(name, arms=["a"], reward_window_s=86_400, sticky_s=60)
    request, told = {"experiment": name, "context": {"text": "x" * 4000}, "deferred": True}, []
    while True:
        requests = [request | {"unit": secrets.token_hex(8)} for _ in range(200)]
        results = service.http.post("/choose/batch", json={"requests": requests}).json()["results"]
        told += [one for one in results if "error" not in one]
        if "error" in results[-1]:
            break
    ledger.decisions |= {(one["decision_id"], None): ("a", 1.0) for one in told}
    ledger.activated |= {one["decision_id"]: False for one in told}
    ledger.operations["decisions in batches"] += len(told)

    reached = ledger.operations["decisions"]
    eventually(lambda: ledger.operations["decisions"] > reached + 200)  # The others go on.
    with Redis.from_url(redis_url) as redis:
        while (info := redis.info("memory"))["used_memory"] < _BRIM * info["maxmemory"]:
            redis.rpush("another app's", bytes(500_000))
        for one in told[:500]:
            is_taken = service.reward(one).is_success
            ledger.rewards[one["decision_id"], None] += is_taken
            ledger.operations["rewards"] += is_taken
            wrong["rewards refused by a full Redis"] += not is_taken
        wrong["erasures refused by a full Redis"] += service.http.delete("/units/nobody").is_error
        time.sleep(1)
        service.http.delete(f"/experiments/{name}").raise_for_status()
        eventually(lambda: redis.hexists(f"propense:{{{name}}}:meta", "closed_early"))
        redis.delete("another app's")
