"""`propense experiments` and `propense models`."""

import json

import pytest
from typer.testing import CliRunner

from harness.models import random_model
from harness.processes import free_port
from harness.traffic import send_visitors, wait_for_rows
from propense import evaluate
from propense.cli.main import app
from propense_policies.trained.model import dump_model


@pytest.fixture
def propense(service):
    def run(line, *more, status=0):
        arguments = [*line.split(), *map(str, more)]
        result = CliRunner().invoke(app, arguments, env={"PROPENSE_URL": service.url})
        assert result.exit_code == status, result.output
        assert not isinstance(result.exception, Exception), "that was a traceback"
        return result.stderr if status else result.stdout

    return run


def test_a_rollout(propense, service, name, tmp_path):
    (tmp_path / "model").write_bytes(dump_model(random_model(5)))
    propense(f"models upload {name}", tmp_path / "model")
    assert name in propense("models list")
    assert json.loads(propense(f"models show {name} --json"))["items"] == 5

    propense(f"experiments create {name} --arm item-0 --arm item-1 --policy ucb:c=2,floor=0.2")
    propense(f"experiments update {name} --reward-window-s 60 --if-version 1")
    assert "at 20%" in propense(f"experiments challenge {name} model:name={name} --share 0.2")
    assert "challenged by model" in propense("experiments list")
    assert f"version 4: model {name}" in propense(f"experiments promote {name}")
    assert "is serving" in propense(f"models delete {name} --yes", status=1)
    propense(f"experiments rollback {name}")
    propense(f"experiments challenge {name} none")
    config = json.loads(propense(f"experiments show {name} --json"))["config"]
    assert (config["policy"], config["challenger"]) == ({"type": "ucb", "c": 2}, None)
    assert (config["floor"], config["reward_window_s"]) == (0.2, 60)
    assert "rollback to 3" in propense(f"experiments versions {name}")

    assert "--yes" in propense(f"experiments delete {name}", status=1)
    propense(f"experiments delete {name} --yes")
    assert service.http.get(f"/experiments/{name}").status_code == 404


def test_arms_that_stay_keep_their_features(propense, service, name, tmp_path):
    described = {"id": "a", "features": {"topic": "sport"}}
    service.put(name, arms=[described, "b"])
    assert "2 arms" in propense(f"experiments update {name} --arm a --arm c")
    (file := tmp_path / "fields.json").write_text('{"arms": ["cut \\ud83d"]}')
    assert "Invalid JSON" in propense(f"experiments update {name} --file", file, status=1)
    assert "both give" in propense(f"experiments update {name} --arm d --file", file, status=1)
    assert service.get(name)["config"]["arms"] == [described, "c"]


def test_a_proof_holds_only_for_the_trial_that_it_judged(propense, service, name, tmp_path):
    def promote(document, status=1):
        (tmp_path / "proof.json").write_text(json.dumps(document))
        return propense(
            f"experiments promote {name} --proof", tmp_path / "proof.json", status=status
        )

    def judged(rows):
        wait_for_rows(service.logs, name, rows)
        return evaluate(service.logs, "challenger", experiment=name).to_dict()

    rates, counts = {"a": 0, "b": 1}, {"b": {"pulls": 100, "reward_sum": 100}}
    uniform = {"type": "uniform"}
    service.put(name, arms=["a", "b"], policy=uniform, initial_counts=counts, reward_window_s=2)
    propense(f"experiments challenge {name} thompson --share 0.5")
    service.choose(name)
    assert "not proven, but undecided" in promote(judged(1))
    send_visitors(service.url, name, rates, 400)
    proof = judged(401)
    assert "expected the output" in promote(proof | {"trial": None})
    assert "about the experiment 'other'" in promote(proof | {"experiment": "other"})
    propense(f"experiments update {name} --arm a --arm c")
    assert "newest row is of version 2" in promote(proof)
    propense(f"experiments update {name} --arm a --arm b --arm c")
    assert "version 5: thompson" in promote(proof, status=0)
    propense(f"experiments challenge {name} uniform")
    assert "newest row is of version 2" in promote(judged(401))
    assert service.get(name)["version"] == 6


def test_a_proof_does_not_outlast_its_model_file(propense, service, name, tmp_path):
    def upload(seed):
        model = dump_model(random_model(4, seed=seed))
        service.http.put(f"/models/{name}", content=model).raise_for_status()

    upload(seed=1)
    challenger = {"policy": {"type": "model", "name": name}, "share": 0.5}
    service.put(name, arms=["item-0", "item-1"], challenger=challenger, reward_window_s=1)
    service.choose(name)
    wait_for_rows(service.logs, name, 1)
    proof = evaluate(service.logs, "challenger", experiment=name).to_dict()
    (tmp_path / "proof.json").write_text(json.dumps(proof))
    line = f"experiments promote {name} --proof", tmp_path / "proof.json"
    assert "not proven" in propense(*line, status=1)
    upload(seed=2)
    assert "has been replaced" in propense(*line, status=1)


def test_arms_are_shown_as_text(propense, name, tmp_path):
    arms = ["[bold]loud[/bold]", "\x1b[2J", "é"]
    (tmp_path / "fields.json").write_text(json.dumps({"arms": arms}), encoding="utf-8-sig")
    propense(f"experiments create {name} --file", tmp_path / "fields.json")
    shown = propense(f"experiments show {name}")
    assert all(arm in shown for arm in ("[bold]loud[/bold]", "\\x1b[2J", "é"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("create NAME", "already exists"),
        ("update NAME --floor 2", "floor"),
        ("update NAME --floor nan", "floor: Input should be a finite number"),
        ("update NAME --floor 0 --if-version 7", "version"),
        ("update NAME --file missing.json", "cannot read"),
        ("update NAME --policy tompson", "thompson"),
        ("challenge NAME ucb:floor=0.1", "shares the experiment's floor"),
        ("challenge NAME model:name=missing", "no model named"),
        ("promote NAME", "none to promote"),
        ("rollback NAME --to 9", "version 9"),
        ("rollback NAME", "no earlier one"),
        ("show NAME --url localhost", "http://"),
        ("show NAME --url CLOSED", "Is it running"),
    ],
)
def test_bad_input_names_its_cause(propense, service, name, line, cause):
    service.put(name, arms=["a"])
    line = line.replace("NAME", name).replace("CLOSED", f"http://127.0.0.1:{free_port()}")
    assert cause in propense(f"experiments {line}", status=1)
    assert service.get(name)["version"] == 1


def test_setting_any_field_and_blocking(propense, service, name):
    created = propense(
        f"experiments create {name} --arm a --arm b --set mode=shadow --set sticky_s=60"
    )
    assert ("in shadow mode" in created, service.get(name)["config"]["sticky_s"]) == (True, 60)
    assert "expected FIELD=VALUE" in propense(f"experiments update {name} --set mode", status=1)
    propense(f"experiments update {name} --set mode=live --set sticky_s=null")
    service.choose(name, slots=2)
    assert "How much each slot is seen" in propense(f"experiments show {name}")
    propense(f"experiments block {name} a")
    assert "blocked: a, b" in propense(f"experiments block {name} b a")
    assert "blocked: b" in propense(f"experiments unblock {name} a")
    assert "not blocked" in propense(f"experiments unblock {name} a", status=1)
