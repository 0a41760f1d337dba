"""Records what this version stores, for later versions to open. Run it once for each new format:

    python -m tests.formats.make_fixtures tests/formats/NUMBER

Redis's keys are recorded by content, since servers cannot all read each other's dumps.
"""

import gzip
import json
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from harness.models import random_model
from harness.processes import RedisServer, Service, eventually
from harness.traffic import wait_for_rows
from propense import evaluate
from propense_policies.trained.model import dump_model
from tests.support.archiving import archive
from tests.support.shelves import products, put_items
from tests.support.state import commands_to_rebuild
from tests.support.trials import send_rewards

ARMS = ["a", {"id": "b", "features": {"topic": "arts"}}]
MODEL = dump_model(random_model(300, width=2))
POLICIES = {
    "counting": {"arms": ARMS},
    "contextual": {"arms": ARMS, "policy": {"type": "lints"}},
    "challenged": {
        "arms": ARMS,
        "challenger": {"policy": {"type": "ucb"}, "share": 0.3},
        "initial_counts": {"a": {"pulls": 10, "reward_sum": 2}},
    },
    "auto": {"arms": ARMS, "policy": {"type": "auto"}},
    "paged": {
        "arms": ARMS,
        "reward_aggregation": "sum",
        "reward_range": [0, 1],
        "sticky_s": 1e9,
        "metrics": {"m": {}},
    },
    "shelf": {"catalogue": "c", "policy": {"type": "popular"}},
    "trained": {"policy": {"type": "model", "name": "m", "stages": 1}},
}


def traffic(service, window_s):
    """Returns each experiment's decisions. The last has no reward."""
    service.http.put("/models/m", content=MODEL).raise_for_status()
    put_items(service, "c", products(each=1))
    told = {}
    for name, config in POLICIES.items():
        service.put(name, **config, reward_window_s=window_s)
        page, slot = (
            ({"slots": 2, "deferred": True}, {"slot": "1"}) if name == "paged" else ({}, {})
        )
        told[name] = [
            service.choose(name, context={"age": n}, key=f"k{n}", unit=f"u{n}", **page)
            for n in range(4)
        ]
        for decision in told[name][:-1]:
            service.reward(decision, reward=0.5, **slot).raise_for_status()
        for decision in told[name]:
            service.activate(decision).raise_for_status()
    return told


def full_history(service, name):
    points = service.http.get(f"/experiments/{name}/history").json()["points"]
    return sum(point["rewards"] for point in points) == 3 and points


def record(redis, path):
    commands = [[part.decode("latin-1") for part in c] for c in commands_to_rebuild(redis.client)]
    path.write_bytes(gzip.compress(json.dumps(commands).encode()))


def trial_traffic(service):
    told = service.choose_many("trial", [{"unit": f"u{n}"} for n in range(400)])
    rewards = [{"decision_id": one["decision_id"]} for one in told if one["arm"] == "b"]
    assert not any("error" in result for result in send_rewards(service, rewards))


def trial_verdict(service, redis, rows):
    archive(redis.url, service.logs)
    found = service.http.get("/experiments/trial/verdict").json()["challenger"]
    return found["rows"] == rows and found


def record_trial(out, scratch):
    """A trial whose rows have been archived, so that Redis holds only their sums."""
    redis = RedisServer(scratch / "trial-redis")
    service = Service(scratch / "trial", "--redis-url", redis.url)
    service.put(
        "trial",
        arms=["a", "b"],
        policy={"type": "fixed", "arm": "a"},
        challenger={"policy": {"type": "fixed", "arm": "b"}, "share": 0.5},
        metrics={"complaint": {"better": "lower", "guardrail": True}},
        reward_window_s=2,
    )
    trial_traffic(service)
    verdict = eventually(lambda: trial_verdict(service, redis, 400))
    (out / "verdict.json").write_text(json.dumps(verdict))
    service.stop()
    record(redis, out / "trial.json.gz")
    redis.kill()


def main(out, scratch):
    out.mkdir()
    (out / "model").write_bytes(MODEL)
    service = Service(scratch / "log")
    traffic(service, window_s=2)
    for name in POLICIES:
        wait_for_rows(service.logs, name, 8 if name == "paged" else 4)
    service.stop()
    shutil.copytree(service.logs, out / "logs", ignore=shutil.ignore_patterns("_[!c]*"))
    specs = ["uniform", f"file:{out / 'model'}"]
    results = {
        name: evaluate(out / "logs", specs[: 1 + (name == "trained")], experiment=name)
        for name in POLICIES
    }
    ips = {
        name: [p.estimates["ips"].value for p in result.policies]
        for name, result in results.items()
    }

    redis = RedisServer(scratch / "redis")
    service = Service(scratch / "state", "--redis-url", redis.url)
    told = traffic(service, window_s=2)
    time.sleep(6)  # until nothing is pending and all is fitted, so that probabilities stay put
    histories = {name: eventually(partial(full_history, service, name)) for name in POLICIES}
    versions = {name: service.http.get(f"/experiments/{name}/versions").json() for name in POLICIES}
    reports = {name: service.get(name) for name in POLICIES}
    service.stop()
    record(redis, out / "redis.json.gz")
    redis.kill()
    expected = {"ips": ips, "told": told, "reports": reports}
    expected |= {"histories": histories, "versions": versions}
    (out / "expected.json").write_text(json.dumps(expected))
    record_trial(out, scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
