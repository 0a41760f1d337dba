"""A data folder that a release wrote opens whole under today's code, which carries on with it."""

import json
import shutil
import time
from dataclasses import dataclass
from datetime import timedelta
from random import Random

import pyarrow.parquet as pq
import pytest

from harness.processes import eventually, run
from harness.traffic import log_rows, wait_for_rows
from propense import evaluate
from tests.releases.comparison import differences, json_of, under_both

ARMS = ["a", {"id": "b", "features": {"topic": "arts"}}]
ITEMS = 300  # more than a row lists, so that rows refer to the catalogue
EXPERIMENTS = {
    "counting": {"arms": ARMS, "initial_counts": {"a": {"pulls": 10, "reward_sum": 2}}},
    "contextual": {"arms": ARMS, "policy": {"type": "lints"}},
    "challenged": {"arms": ARMS, "challenger": {"policy": {"type": "ucb"}, "share": 0.3}},
    "trained": {"policy": {"type": "model", "name": "m", "stages": 1}},
}
TERMS = {"floor": 0.2, "reward_range": [-1, 2], "default_reward": -0.5}
# The release logs the first kind of decision, today's code the second, and the third stays open.
CLOSED_S, CLOSING_S, OPEN_S = 1, 12, 3600
# The columns that all of an experiment's rows share.
SHARED = (
    *("policy", "policy_parameters", "floor", "reward_low", "reward_high", "model", "catalogue"),
    *("challenger", "challenger_model", "challenger_share"),
)


@dataclass
class Decision:
    """What a caller sent and was told."""

    request: dict
    reply: dict
    window_s: int
    sent_at: float
    answered_at: float
    reward: float | None = None

    def send_reward(self, service, reward):
        """Names the decision by its key if it has one. Returns the status, or "late"."""
        fields = {"decision_id": self.reply["decision_id"]}
        if "key" in self.request:
            fields = {name: self.request[name] for name in ("experiment", "key")}
        reply = service.http.post("/reward", json=fields | {"reward": reward})
        # On a busy machine a short window may close first. The log must then agree with that.
        if reply.status_code in (404, 410) and time.time() >= self.sent_at + self.window_s:
            return "late"
        status = reply.raise_for_status().json()["status"]
        if status == "recorded":
            self.reward = reward
        return status


def train_model(folder, release):
    random = Random(0)
    rows = [f"item-{n % ITEMS},{1 / ITEMS},{random.randrange(2)},{n % 50}" for n in range(600)]
    (folder / "clicks.csv").write_text("\n".join(["arm,propensity,reward,age", *rows]))
    options = ["--context", "age", "--loss", "ips", "--epochs", 1, "--width", 2, "--json"]
    json_of("propense", "train", folder / "clicks.csv", *options, "--out", folder / "m", **release)
    return folder / "m"


def decide(service, window_s):
    """Makes a new version of each experiment, and six decisions: with and without a key, the
    first two of them rewarded."""
    decisions = []
    for name, config in EXPERIMENTS.items():
        service.put(name, **config, **TERMS, reward_window_s=window_s)
        for n in range(6):
            request = {"experiment": name, "context": {"age": 20 + n, "town": f"Århus {n % 2}"}}
            request |= {"key": f"{window_s}-{n}"} if n % 2 else {}
            sent_at = time.time()
            reply = service.choose(name, **request)
            decisions.append(Decision(request, reply, window_s, sent_at, time.time()))
            if n < 2:
                decisions[-1].send_reward(service, 0.25 + n)
    return decisions


def wait_for_learner(service):
    idle = 'propense_learner_backlog{experiment="contextual"} 0.0'
    eventually(lambda: idle in service.http.get("/metrics").text)


def history(service, name):
    """The points, once they cover all the traffic."""
    report = service.get(name)
    points = service.http.get(f"/experiments/{name}/history").json()["points"]
    complete = all(sum(p[n] for p in points) == report[n] for n in ("decisions", "rewards"))
    return complete and points


def stored(service):
    """All that the API tells of what is stored. Signs of trouble depend on the clock."""
    wait_for_learner(service)
    found = {"models": service.http.get("/models").json()}
    for name in EXPERIMENTS:
        report = service.lasting(name)
        for arm in report["arms"]:
            del arm["probability"]  # It moves as pending pulls age.
        found[name] = {
            "history": eventually(lambda name=name: history(service, name)),
            "report": report | {"trouble": None},
            "versions": service.http.get(f"/experiments/{name}/versions").json(),
        }
    return found


def carry_on(service, decisions):
    """Repeats each key, and rewards all but the last two of each six."""
    for place, decision in enumerate(decisions):
        if "key" in decision.request and decision.window_s == OPEN_S:
            assert service.http.post("/choose", json=decision.request).json() == decision.reply
        if place % 6 < 4:
            if decision.reward is None:
                assert decision.send_reward(service, 2.0) in ("recorded", "late")
            assert decision.send_reward(service, 0.0) in ("duplicate", "late")


def check_counts(service, name, decisions):
    report = service.get(name)
    rewarded = [one for one in decisions if one.reward is not None]
    assert (report["decisions"], report["rewards"]) == (len(decisions), len(rewarded))
    arms = service.arms(name)
    for arm in {one.reply["arm"] for one in decisions}:
        earned = [earnings(one) for one in decisions if one.reply["arm"] == arm]
        initial = EXPERIMENTS[name].get("initial_counts", {}).get(arm, {})
        assert arms[arm]["pulls"] == len(earned) + initial.get("pulls", 0)
        assert arms[arm]["reward_sum"] == sum(earned) + initial.get("reward_sum", 0)


def earnings(decision):
    return TERMS["default_reward"] if decision.reward is None else decision.reward


def check_row(row, decision, sample):
    """`sample` is a row of the same experiment that the release logged."""
    assert {column: row[column] for column in SHARED} == {c: sample[c] for c in SHARED}
    for column in ("arm", "propensity", "version"):
        assert row[column] == decision.reply[column]
    assert row["key"] == decision.request.get("key")
    assert json.loads(row["context"]) == decision.request["context"]
    assert (row["reward"], row["rewarded"]) == (earnings(decision), decision.reward is not None)
    # A worker's clock trails Redis's by as long as a reply took.
    assert decision.sent_at - 1 <= row["timestamp"].timestamp() <= decision.answered_at + 0.001
    assert row["closed_at"] - row["timestamp"] == timedelta(seconds=decision.window_s)
    assert row["arm_features"] == sample["arm_features"]
    assert row["probabilities"][row["arms"].index(row["arm"])] == row["propensity"]
    if sample["catalogue"]:
        unlisted = row["other_probability"] * (ITEMS - len(row["arms"]))
        assert sum(row["probabilities"]) + unlisted == pytest.approx(1)
    else:
        assert (row["arms"], row["other_probability"]) == (sample["arms"], None)
        assert sum(row["probabilities"]) == pytest.approx(1)
    sides = row["champion_propensity"], row["challenger_propensity"]
    if sample["challenger"]:
        assert 0.7 * sides[0] + 0.3 * sides[1] == pytest.approx(row["propensity"])
    else:
        assert sides == (None, None)


def columns(logs):
    schemas = map(pq.read_schema, logs.glob("experiment=*/*/*.parquet"))
    return {(field.name, str(field.type)) for schema in schemas for field in schema}


def test_todays_service_carries_on_with_a_releases_folder(release, start_service, tmp_path):
    model = train_model(tmp_path, release)
    old = start_service(**release)
    old.http.put("/models/m", content=model.read_bytes()).raise_for_status()
    closed = decide(old, CLOSED_S)
    logged = {name: wait_for_rows(old.logs, name, 6) for name in EXPERIMENTS}
    assert logged["trained"][0]["catalogue"]
    columns_before = columns(old.logs)
    still_open, closing = decide(old, OPEN_S), decide(old, CLOSING_S)
    before = stored(old)
    assert old.stop() == 0
    old_logs = shutil.copytree(old.logs, tmp_path / "old-logs")

    new = start_service()
    assert list(differences(before, stored(new))) == []
    carry_on(new, closing + still_open)
    for name in EXPERIMENTS:
        own = [one for one in closed + closing + still_open if one.reply["experiment"] == name]
        check_counts(new, name, own)

    # A reward corrects the linear model, and is no new pull.
    wait_for_learner(new)
    report, earlier = new.get("contextual"), before["contextual"]["report"]
    assert report["model"]["pulls"] == earlier["model"]["pulls"] == 18
    assert any(differences(*([arm["effects"] for arm in r["arms"]] for r in (earlier, report))))

    for name in EXPERIMENTS:
        wait_for_rows(new.logs, name, 12)
        assert new.choose(name, context={"age": 30})["version"] == 3
    assert new.stop() == 0
    assert "Traceback" not in new.output.read_text()
    assert columns_before <= columns(new.logs)
    for name, old_rows in logged.items():
        rows = log_rows(new.logs, name)
        assert list(differences(old_rows, rows[:6])) == []
        own = [one for one in closed + closing if one.reply["experiment"] == name]
        assert [row["decision_id"] for row in rows[:12]] == [d.reply["decision_id"] for d in own]
        assert len({row["decision_id"] for row in rows}) == len(rows) <= 13
        for row, decision in zip(rows, own, strict=False):
            check_row(row, decision, old_rows[0])

    def evaluations(_, settings, logs=old_logs):
        specs = {"trained": f"file:{model}", "challenged": "challenger", "contextual": "linucb"}
        options = [logs, "--json", "--policy", "uniform", "--policy"]
        return [
            json_of("evaluate-logs", *options, spec, "--experiment", name, **settings)
            for name, spec in specs.items()
        ]

    assert list(differences(*under_both(release, evaluations))) == []
    mixed = evaluate(new.logs, "uniform", experiment="contextual")
    assert mixed.rows == len(log_rows(new.logs, "contextual"))


def test_an_upgrade_waits_for_the_release_to_stop(release, start_service, redis_server, tmp_path):
    """It then keeps a trial's method, and sticky units their arms until their trial is ended."""
    url = "--redis-url", redis_server.url
    old = start_service(*url, folder=tmp_path / "old", **release)
    trial = {"arms": ["a", "b"], "challenger": {"policy": {"type": "ucb"}}, "reward_range": [0, 9]}
    has_units = old.http.put("/experiments/e", json=trial | {"sticky_s": 600}).is_success
    if has_units:
        seen, unseen = old.choose("e", unit="seen"), old.choose("e", unit="new", deferred=True)
    else:
        old.put("e", **trial)
    refused = run("propense", "upgrade", *url)
    assert (refused.returncode, "still using this Redis" in refused.stderr) == (1, True)
    assert old.stop() == 0
    assert "now in state format" in run("propense", "upgrade", *url).stdout

    new = start_service(*url)
    assert new.http.get("/experiments/e/verdict").json()["challenger"]["method"] == "exact"
    if has_units:
        new.activate(unseen).raise_for_status()
        for unit, told in (("seen", seen), ("new", unseen)):
            again = new.choose("e", unit=unit)
            assert (again["arm"], again["source"]) == (told["arm"], "repeat")
        new.http.patch("/experiments/e", json={"challenger": None}).raise_for_status()
        assert "source" not in new.choose("e", unit="seen")
