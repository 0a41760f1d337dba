"""`propense experiments teach`."""

import json
import time

import numpy as np
import pytest
from typer.testing import CliRunner

from harness.processes import eventually
from harness.traffic import wait_for_rows
from propense.cli.main import app
from tests.support.logs import write_csv


def invoke(service, name, *arguments):
    command = ["experiments", "teach", name, *map(str, arguments), "--url", service.url]
    return CliRunner().invoke(app, command, catch_exceptions=False)


def teach(service, name, *arguments):
    result = invoke(service, name, *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    told = json.loads(result.stdout)
    return told["learned"], told["skipped"]


def totals(service, name):
    return {arm: (one["pulls"], one["reward_sum"]) for arm, one in service.arms(name).items()}


def test_no_row_counts_twice_and_alike_rows_of_another_log_do_count(service, name, tmp_path):
    service.put(name, arms=["a", "b"], initial_counts={"a": {"pulls": 10, "reward_sum": 1}})
    header, rows = "arm,propensity,reward", [("a", 0.5, 1)] * 700 + [("b", 0.5, 0)] * 600
    log = write_csv(tmp_path / "log.csv", header, [*rows, ("b", 0.5, 7)])
    assert teach(service, name, log) == (1300, {"out_of_range": 1})
    grown = write_csv(tmp_path / "grown.csv", header, [*rows, ("b", 0.5, 7), ("b", 0.5, 1)])
    assert teach(service, name, grown) == (1, {"known": 1300, "out_of_range": 1})
    assert teach(service, name, write_csv(tmp_path / "other.csv", header, rows[::-1])) == (1300, {})
    assert totals(service, name) == {"a": (1410, 1401), "b": (1201, 1)}
    assert service.arms(name)["a"]["probability"] == pytest.approx(0.975)

    service.http.patch(
        f"/experiments/{name}", json={"initial_counts": {"a": {"pulls": 0, "reward_sum": 0}}}
    )
    assert totals(service, name)["a"] == (1400, 1400)
    arm = service.choose(name)["arm"]
    history = f"/experiments/{name}/history"

    def charted():
        points = service.http.get(history).json()["points"]
        return [(one, n) for point in points for one, n in point["pulls"].items() if n]

    assert (eventually(charted), service.get(name)["decisions"]) == ([(arm, 1)], 1)

    service.http.delete(f"/experiments/{name}")
    service.put(name)
    assert teach(service, name, log)[0] == 1300


def test_a_bad_log_teaches_nothing(service, name, tmp_path):
    service.put(name, arms=["a"])
    header, good = "arm,propensity,reward,experiment,timestamp", ("a", 1, 1, "e", "2024-01-01")
    for last, options, cause in [
        (("a", 1, "?", "e", "2024-01-01"), [], "line 2002"),
        (("a", 1, 1, "f", "2024-01-01"), [], "--experiment"),
        (("a" * 300, *good[1:]), [], "line 2002: its arm"),
        (good, ["--since", "2023-01-01"], "taught twice"),
    ]:
        log = write_csv(tmp_path / "log.csv", header, [good] * 2000 + [last])
        result = invoke(service, name, log, *options)
        assert (result.exit_code, cause in result.stderr) == (1, True)
    assert totals(service, name) == {"a": (0, 0)}
    assert "none named" in invoke(service, "absent", log).stderr


def test_it_says_what_it_used_and_what_will_not_help(service, name, tmp_path):
    service.put(name, arms=["tea"], half_life_s=60)
    contexts = ['{"age": 3}', json.dumps({"essay": "x" * 70_000})]
    rows = [("cola", 1, 1, context, "2024-01-01") for context in contexts]
    log = write_csv(tmp_path / "log.csv", "arm,propensity,reward,context,timestamp", rows)
    result = invoke(service, name, log)
    assert "learned from 1 row.\nSkipped: 1 with a context or features past" in result.stdout
    for warning in ("such as 'cola'", "ignores the log's context", "five half-lives"):
        assert warning in result.stderr


def test_each_state_learns_a_row_once_whatever_the_options(service, name, tmp_path):
    def model_pulls(policy, challenger=None):
        service.put(name, arms=["a"], policy={"type": policy}, challenger=challenger)
        return lambda: service.get(name)["model"]["pulls"]

    log = write_csv(tmp_path / "log.csv", "arm,propensity,reward,age,os", [("a", 1, 1, 3, "x")] * 9)
    pulls = model_pulls("auto")
    assert teach(service, name, log, "--context", "age") == (9, {})
    assert teach(service, name, log, "--context", "age,os") == (0, {"known": 9})
    model_pulls("linucb", {"policy": {"type": "auto"}, "share": 0.5})
    assert teach(service, name, log) == (9, {})
    eventually(lambda: pulls() == 9)
    assert model_pulls("auto")() == totals(service, name)["a"][0] == 9


def test_it_warns_of_ids_and_positions(service, name, tmp_path):
    service.put(name)
    event = {"_label_cost": 0, "_label_probability": 1, "_labelIndex": 0, "c": {"_multi": [{}]}}
    events = [event | {"EventId": "same"}, event | {"EventId": "same", "pdrop": 0.5}]
    (log := tmp_path / "log.json").write_text("\n".join(map(json.dumps, events)))
    told = " ".join(invoke(service, name, log).stderr.split())
    for warning in ("only positions", "1 rows repeat"):
        assert warning in told


def test_an_experiments_own_log_teaches_only_what_has_not_learned_it(service, name):
    service.put(name, arms=["a", "b"], reward_window_s=1)
    service.choose_many(name, [{"context": {"n": 1}, "slots": 2}] * 5 + [{"deferred": True}])
    wait_for_rows(service.logs, name, 11)
    own = service.logs / f"experiment={name}"
    assert teach(service, name, own) == (0, {"known": 10, "unshown": 1})

    service.http.patch(f"/experiments/{name}", json={"policy": {"type": "linucb"}})
    service.choose(name, context={"n": 1})
    wait_for_rows(service.logs, name, 12)
    assert teach(service, name, own) == (10, {"known": 1, "unshown": 1})
    eventually(lambda: service.get(name)["model"]["pulls"] == 11)
    assert teach(service, name, own)[0] == 0
    assert sum(pulls for pulls, _ in totals(service, name).values()) == 11


@pytest.mark.parametrize("policy", ["auto", "linucb"])
def test_personalizers_log_teaches_what_its_requests_then_ask(service, name, tmp_path, policy):
    def event(number, weather, chosen):
        actions = [
            {"_tag": f"old-{kind}", "i": {"constant": 1, "id": kind}, "j": [{"kind": kind}]}
            for kind in kinds
        ]
        return {
            "_label_cost": -float(kinds[chosen] == best[weather]),
            "_label_probability": 0.5,
            "_labelIndex": chosen,
            "EventId": str(number),
            "Timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "c": {"FromUrl": [{"sky": {"is": weather}}], "_multi": actions},
        }

    def chances():
        found = []
        for weather in best:
            actions = [{"id": f"old-{kind}", "features": [{"kind": kind}]} for kind in kinds]
            body = {"actions": actions, "contextFeatures": [{"sky": {"is": weather}}]}
            ranked = service.http.post(
                f"/loops/{name}/personalizer/rank", json=body | {"deferActivation": True}
            )
            told = {one["id"]: one["probability"] for one in ranked.json()["ranking"]}
            found.append(told[f"old-{best[weather]}"])
        return found

    kinds, best = ["hot", "cold"], {"rainy": "hot", "sunny": "cold"}
    draws = np.random.default_rng(0).integers(2, size=(600, 2)).tolist()
    events = [event(n, list(best)[weather], chosen) for n, (weather, chosen) in enumerate(draws)]
    (log := tmp_path / "export").write_text("\n".join(map(json.dumps, events * 2)))
    service.put(name, policy={"type": policy})
    assert teach(service, name, log) == (600, {"known": 600})
    eventually(lambda: min(chances()) > 0.9)
    eventually(lambda: service.get(name)["model"]["pulls"] == 600)
