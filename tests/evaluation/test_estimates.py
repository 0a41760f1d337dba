import json

import numpy as np
import pytest

from harness.traffic import send_visitors, wait_for_rows
from tests.support.logs import (
    PUBLIC_DATA,
    evaluate_json,
    invoke,
    needs_public_data,
    values,
    write_csv,
)

LISTED = "arms,probabilities,arm,propensity,reward"


@pytest.mark.parametrize("arms", ['["a", "b"]', '["b", "a"]'])
def test_one_row_whatever_the_order_of_the_arms(tmp_path, arms):
    log = write_csv(tmp_path / "log.csv", LISTED, [(arms, "[0.5, 0.5]", "a", 0.5, 1)])
    [policy] = evaluate_json(log, "weights:b=0.025,a=0.975")["policies"]
    assert values(policy)["ips"] == pytest.approx(1.95)


def test_ips_snips_and_the_diagnostics(tmp_path):
    rows = [("a", 0.5, 1, 1), ("a", 0.5, 0, 1), ("b", 0.5, 1, 0.25), ("b", 0.5, 0, 0.25)]
    log = write_csv(tmp_path / "log.csv", "arm,propensity,reward,new", rows)
    result = evaluate_json(log, "column:new", "logged")
    new, logged = result["policies"]
    assert (values(new)["ips"], values(new)["snips"]) == (0.625, 0.5)
    diagnostics = {"ess": 25 / 8.5, "mean_weight": 1.25, "max_weight": 2, "unsupported_mass": None}
    assert diagnostics.items() <= new["diagnostics"].items()
    assert values(logged)["ips"] == result["logged_value"] == 0.5
    assert any("does not list eligible arms" in warning for warning in result["warnings"])


def test_each_row_has_its_own_eligible_arms(tmp_path):
    rows = [
        ('["a", "b"]', "[0.5, 0.5]", "a", 0.5, 1),
        ('["c", "b", "a", "d"]', "[0.5, 0, 0.25, 0.25]", "c", 0.5, 1),
    ]
    log = write_csv(tmp_path / "log.csv", LISTED, rows)
    policies = evaluate_json(log, "uniform", "always:b", "always:c", "always:z")["policies"]
    assert [values(policy)["ips"] for policy in policies] == [0.75, 0, 1, 0]
    assert [p["diagnostics"]["unsupported_mass"] for p in policies] == [0.125, 0.5, 0.5, 1]
    assert values(policies[3])["snips"] is None


def test_the_services_own_log(service, name):
    service.put(name, arms=["a", "b"], reward_window_s=1)
    send_visitors(service.url, name, {"a": 0.3, "b": 0.6}, 400)
    rows = wait_for_rows(service.logs, name, 400)
    result = evaluate_json(service.logs, "always:b", options=["--experiment", name])
    by_hand = sum(row["reward"] / row["propensity"] for row in rows if row["arm"] == "b") / 400
    assert result["rows"] == 400
    assert values(result["policies"][0])["ips"] == pytest.approx(by_hand)


@pytest.mark.parametrize("propensity", [-0.69, 0, 1.2, "NaN", ""])
def test_a_bad_propensity_is_refused_by_file_row_and_column(tmp_path, propensity):
    rows = [("a", 0.5, 1), ("b", propensity, 0)]
    result = invoke(
        write_csv(tmp_path / "bad.csv", "arm,propensity,reward", rows), "--policy=logged"
    )
    assert result.exit_code == 1
    assert "bad.csv, line 3, column 'propensity'" in result.stderr


@pytest.mark.parametrize(
    "spec",
    [
        "best",
        "always:",
        "weights:a=0.5",
        "weights:a=x",
        "weights:a=.5,a=.5",
        "column:nope",
        "ucb:c=-1",
        "ucb:k=1",
        "python:x",
    ],
)
def test_a_bad_spec_is_named(tmp_path, spec):
    log = write_csv(tmp_path / "log.csv", "arm,propensity,reward", [("a", 1, 1)])
    result = invoke(log, "--policy", spec)
    assert result.exit_code == 1
    assert spec in result.stderr


def test_an_empty_log_folder_says_why(tmp_path):
    assert "window" in invoke(tmp_path, "--policy", "uniform").stderr


def test_experiments_are_never_pooled(tmp_path):
    rows = [("x", "a", 1, 1), ("y", "a", 1, 0)]
    log = write_csv(tmp_path / "log.csv", "experiment,arm,propensity,reward", rows)
    assert "--experiment" in invoke(log, "--policy", "uniform").stderr
    assert evaluate_json(log, "uniform", options=["--experiment", "x"])["logged_value"] == 1


def test_the_table_shows_an_arms_name_as_text(tmp_path):
    arm = "[red]\x1b[2J"
    log = write_csv(tmp_path / "log.csv", "arm,propensity,reward", [(arm, 1, 1)])
    assert "always:[red]\\x1b[2J" in invoke(log, "--policy", f"always:{arm}").stdout


@needs_public_data("obd")
@pytest.mark.parametrize("file", ["random-men.csv", "bts-men.csv"])
@pytest.mark.slow
def test_agrees_with_open_bandit_pipeline(file):
    reference = json.loads((PUBLIC_DATA / "obd" / "reference.json").read_text())["logs"][file]
    expected = {f"always:{item}": one for item, one in reference.get("always_item", {}).items()}
    expected["uniform"] = reference["uniform"]
    columns = ["arm=item_id", "propensity=propensity_score", "reward=click"]
    result = evaluate_json(
        PUBLIC_DATA / "obd" / file, *expected, options=[f"--column={c}" for c in columns]
    )
    for policy, one in zip(result["policies"], expected.values(), strict=True):
        assert values(policy)["ips"] == pytest.approx(one["ipw"], abs=1e-12)
        assert values(policy)["snips"] == pytest.approx(one["snipw"], abs=1e-12)
    for name, value in reference["uniform"]["numpy_diagnostics"].items():
        assert result["policies"][-1]["diagnostics"][name] == pytest.approx(value)


@needs_public_data("dsjson")
def test_agrees_with_vw_estimators():
    files = json.loads((PUBLIC_DATA / "dsjson" / "reference.json").read_text())["files"]
    for file, reference in files.items():
        result = evaluate_json(PUBLIC_DATA / "dsjson" / file, "uniform")
        assert result["rows"] == reference["events"]
        for name, value in reference["uniform"].items():
            assert values(result["policies"][0])[name] == pytest.approx(value, abs=1e-12)


def test_a_subsampled_event_stands_for_those_that_were_dropped(tmp_path):
    def event(cost, pdrop):
        label = {"_label_cost": cost, "_label_probability": 0.5, "_labelIndex": 0, "pdrop": pdrop}
        return json.dumps(label | {"a": [1, 2], "p": [0.5, 0.5], "c": {"_multi": [{}, {}]}})

    (tmp_path / "log.json").write_text(f"{event(-1, 0)}\n{event(0, 0.75)}\n")
    result = evaluate_json(tmp_path / "log.json", "always:1")
    assert (result["logged_value"], values(result["policies"][0])["ips"]) == (0.2, 0.4)


@pytest.mark.parametrize(("real_share", "finding"), [(0.5, "agree"), (0.65, "disagree")])
@pytest.mark.slow
def test_the_audit_counts_the_events_that_were_dropped(tmp_path, real_share, finding):
    random, lines = np.random.default_rng(0), []
    for _ in range(20_000):
        first = random.random() < real_share
        clicked = random.random() < (0.3 if first else 0.02)
        if clicked or random.random() < 0.1:
            label = {"_label_cost": -clicked, "_label_probability": 0.5, "_labelIndex": 1 - first}
            draw = {"a": [1, 2] if first else [2, 1], "p": [0.5, 0.5], "c": {"_multi": [{}, {}]}}
            lines.append(json.dumps(label | draw | {"pdrop": 0 if clicked else 0.9}))
    (tmp_path / "log.json").write_text("\n".join(lines))
    result = evaluate_json(tmp_path / "log.json", "always:1")
    assert result["audit"]["frequencies"] == finding
    assert result["policies"][0]["verdict"] == ("better" if finding == "agree" else "not_estimable")
