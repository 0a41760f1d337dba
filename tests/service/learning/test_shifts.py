"""The default policy follows a shift in the rates, through Redis."""

import time
from random import Random


def play(service, name, rates, count, random):
    """Plays in batches, and returns each arm's share of the last thousand."""
    arms = []
    for _ in range(count // 250):
        requests = [{"experiment": name}] * 250
        made = service.http.post("/choose/batch", json={"requests": requests}).json()["results"]
        won = [{"decision_id": m["decision_id"]} for m in made if random.random() < rates[m["arm"]]]
        service.http.post("/reward/batch", json={"requests": won}).raise_for_status()
        arms += [one["arm"] for one in made]
        time.sleep(0.05)
    return {arm: arms[-1000:].count(arm) / 1000 for arm in rates}


def chances(service, name):
    return {arm["id"]: arm["probability"] for arm in service.get(name)["arms"]}


def test_a_better_new_arm_leads_after_every_rate_has_fallen(redis_server, start_service):
    service, random = start_service("--redis-url", redis_server.url), Random(0)
    service.put("e", arms=["old"], initial_counts={"old": {"pulls": 1e5, "reward_sum": 2e4}})
    play(service, "e", {"old": 0.2}, 1000, random)
    service.http.patch("/experiments/e", json={"arms": ["old", "new"]}).raise_for_status()
    assert play(service, "e", {"old": 0.03, "new": 0.09}, 7000, random)["new"] > 0.8

    other = start_service("--redis-url", redis_server.url)
    assert chances(other, "e")["new"] > 0.8  # It has seen no traffic of its own.
    other.http.patch("/experiments/e", json={"reward_range": [0, 1.5]}).raise_for_status()
    assert chances(other, "e")["new"] > 0.8
    other.http.patch("/experiments/e", json={"half_life_s": 1e6}).raise_for_status()
    assert chances(other, "e")["old"] > 0.8
    other.http.patch("/experiments/e", json={"half_life_s": None}).raise_for_status()
    other.http.delete("/experiments/e")
    assert not redis_server.client.exists("propense:{e}:shift")
