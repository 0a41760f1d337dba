"""A release and today's code share one Redis under traffic, as docs/operations.md describes."""

import json
import re
import subprocess
import time
from contextlib import ExitStack

import pytest

from loadtest.drills.visitors import visitors
from tests.support.processes import BIN, environment, eventually, run
from tests.support.traffic import log_rows

WINDOW_S = 4
ARMS = ["a", "b", {"id": "c", "features": {"price": 3}}]
EXPERIMENTS = {
    "counting": {},
    "contextual": {"policy": {"type": "linucb"}},
    "challenged": {"challenger": {"policy": {"type": "lints"}, "share": 0.25}},
}


def first_bytes(redis):
    """How the records of the open decisions begin."""
    buckets = map(redis.hgetall, redis.keys("*:open:*"))
    return {record[:4] for fields in buckets for name, record in fields.items() if len(name) == 20}


def drained(service):
    pattern = r"^propense_(?:archive_lag_seconds|learner_backlog)\S* (\S+)"
    return not any(map(float, re.findall(pattern, service.http.get("/metrics").text, re.MULTILINE)))


def assert_they_share_decisions(chooser, other):
    """A decision that one made is repeated and rewarded by the other, and then counts for both."""
    chooser.put("shared", arms=["a", "b"], policy={"type": "linucb"}, reward_range=[0, 5])
    before = sum(arm["reward_sum"] for arm in chooser.arms("shared").values())
    decision = chooser.choose("shared", key=chooser.url, context={"age": 41})
    assert other.choose("shared", key=chooser.url) == decision
    assert other.reward(decision, reward=6).status_code == 422
    assert other.reward(decision, reward=2).json() == {"status": "recorded"}
    assert chooser.reward(decision).json() == {"status": "duplicate"}
    assert sum(arm["reward_sum"] for arm in chooser.arms("shared").values()) == before + 2


def test_nothing_is_lost_or_doubled(release, redis_server, start_service, tmp_path):
    url, logs, urls = redis_server.url, tmp_path / "logs", []

    def start_replica(name, **settings):
        replica = start_service("--redis-url", url, folder=tmp_path / name, **settings)
        urls.append(replica.url)
        return replica

    def stop_replica(replica):
        urls.remove(replica.url)
        assert replica.stop() == 0

    def start_archiver(**settings):
        command = [BIN / "propense", "archive", "--redis-url", url, "--logs", logs]
        archiver = subprocess.Popen(
            [*command, "--archive-interval", "0.5"], env=environment(**settings)
        )
        stack.callback(lambda: (archiver.kill(), archiver.wait()))
        return archiver

    def more_traffic():
        reached = ledger.acknowledged
        eventually(lambda: ledger.acknowledged > reached + 500, within=60)

    with ExitStack() as stack:
        old, other_old = start_replica("a", **release), start_replica("b", **release)
        old_archiver = start_archiver(**release)
        for name, config in EXPERIMENTS.items():
            old.put(name, arms=ARMS, reward_window_s=WINDOW_S, **config)

        with visitors(urls, EXPERIMENTS, WINDOW_S) as ledger:
            more_traffic()
            new = start_replica("c")
            assert "run `propense upgrade`" in new.output.read_text()
            stop_replica(other_old)
            assert_they_share_decisions(old, new)
            assert_they_share_decisions(new, old)
            new.http.patch("/experiments/counting", json={"half_life_s": 60}).raise_for_status()

            # The release's archiver logs what today's worker decided, and then both take turns.
            told = new.choose("challenged")
            ledger.decisions[told["decision_id"], None] = told["arm"], told["propensity"]
            more_traffic()
            time.sleep(WINDOW_S)
            eventually(lambda: told["decision_id"] in str(log_rows(logs, "challenged")), within=60)
            start_archiver()
            more_traffic()
            old_archiver.terminate()
            assert old_archiver.wait() == 0
            stop_replica(old)
            more_traffic()

            assert b"\x02rec" not in first_bytes(redis_server.client)
            upgraded = run("propense", "upgrade", "--redis-url", url)
            assert upgraded.stdout == "Redis was in state format 1, and is in format 2.\n"
            eventually(lambda: b"\x02rec" in first_bytes(redis_server.client))
            more_traffic()

        time.sleep(WINDOW_S + 1)
        eventually(lambda: drained(new), within=120)
        assert not ledger.discrepancies(logs, [new.get(name) for name in EXPERIMENTS])

    for row in log_rows(logs, "challenged"):
        mixed = 0.75 * row["champion_propensity"] + 0.25 * row["challenger_propensity"]
        assert row["propensity"] == pytest.approx(mixed)
        assert row["propensity"] == row["probabilities"][row["arms"].index(row["arm"])]
        assert (row["version"], json.loads(row["arm_features"])) == (1, {"c": {"price": 3}})
    refused = run("propense", "serve", "--port", 0, "--redis-url", url, **release)
    assert (refused.returncode, "format 2" in refused.stderr) == (1, True)
