"""Erasure, pseudonyms and the retention period, held to a search of all that is stored."""

import hmac
import time
from dataclasses import replace
from datetime import date
from urllib.parse import quote

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from harness.processes import eventually, keys_file
from harness.traffic import log_rows, wait_for_rows
from propense import evaluate
from propense.cli.main import app
from propense.domain.units import Pseudonyms, sticky_digest, unit_number
from propense.log.format import SCHEMA
from propense.log.storage.locations import locate
from propense.log.write import staging
from propense.log.write.retention import delete_old_days
from propense.log.write.writer import LogWriter
from propense_policies.state.examples import ExampleSample, Thinning
from propense_policies.state.summed import Summed
from propense_policies.visits import Feedback, Item
from tests.support.archiving import archive
from tests.support.docs import examples, run_example
from tests.support.state import commands_to_rebuild

UNIT, SECRET = "team/7 ré\nné", "a-made-up-secret-for-tests"
THEIRS = {"unit": UNIT, "context": {"email": "private@example.org", "device": "ios"}}
MARKS = [b"team/7", b"private@", b"their-key", sticky_digest(UNIT), b"%d" % unit_number(UNIT)]
EXPERIMENTS = {
    "sticky": {"sticky_s": 3600},
    "linear": {"policy": {"type": "linucb"}},
    "auto": {"policy": {"type": "auto"}},
}


def traces_in_redis(redis, marks=MARKS):
    return {c[1] for c in commands_to_rebuild(redis) if any(m in part for part in c for m in marks)}


def traces_in_log(logs, marks=MARKS):
    """Files are compressed, so their values are searched as well as their bytes."""
    return {
        file
        for file in logs.rglob("*.*")
        for content in (file.read_bytes(), str(pq.ParquetFile(file).read().to_pydict()).encode())
        if any(mark in content for mark in marks)
    }


def erase(logs, *units, secret=None):
    options = ["--pseudonym-secret", secret] if secret else []
    return CliRunner().invoke(app, ["erase", "--logs", str(logs), "--unit", *units, *options])


def visit(service, name, round):
    """Their visits earn more, so that a model has reason to know them by their address."""
    others = [
        {"unit": f"u{n}", "context": {"email": f"{n % 5}@x", "device": "ios"}} for n in range(60)
    ]
    theirs = [THEIRS | {"key": f"their-key-{round}-{n}"} for n in range(60)]
    told = service.choose_many(name, theirs + others)
    rewards = [{"decision_id": d["decision_id"]} for d in told[:60] if d["arm"] == told[0]["arm"]]
    service.http.post("/reward/batch", json={"requests": rewards}).raise_for_status()
    return told


def clicks(count, **more):
    first, ones = np.zeros(count, int), np.ones(count)
    return Feedback([THEIRS["context"]], first, [Item("a", {})], first, ones, ones, ones, **more)


def totals(service, name):
    report = service.get(name)
    arms = [(arm["pulls"], arm["reward_sum"]) for arm in report["arms"]]
    return (
        report["decisions"],
        report["rewards"],
        arms,
        report["model"] and report["model"]["pulls"],
    )


def test_an_erasure_leaves_no_trace_and_changes_no_total(redis_server, start_service, tmp_path):
    redis, logs = redis_server.client, tmp_path / "logs"
    service = start_service("--redis-url", redis_server.url)
    for name, settings in EXPERIMENTS.items():
        service.put(name, arms=["a", "b"], reward_window_s=2, **settings)
        visit(service, name, 0)
    time.sleep(2)
    archive(redis_server.url, logs)
    for name in EXPERIMENTS:
        service.http.patch(f"/experiments/{name}", json={"reward_window_s": 600})
        told = visit(service, name, 1)
    page = service.choose("sticky", **THEIRS, slots=2, deferred=True)
    service.put("deleted", arms=["a"])
    service.choose("deleted", **THEIRS)
    service.http.delete("/experiments/deleted")
    eventually(lambda: b"private@" in (redis.hget("propense:{auto}:linear", "auto") or b""))
    eventually(lambda: not redis.keys("*:lessons"))
    [left] = (logs / "experiment=auto").rglob("*.parquet")
    (logs / "_staging" / "auto" / "left.tmp").write_bytes(left.read_bytes())
    kinds = {key.split(b":")[2] for key in traces_in_redis(redis)}
    assert kinds == {b"open", b"key", b"units", b"unit-times", b"examples", b"linear"}
    before = {name: totals(service, name) for name in EXPERIMENTS}
    estimate = evaluate(logs, "uniform", experiment="auto").policies[0].estimates["ips"].value

    for _ in range(2):
        assert service.http.delete(f"/units/{quote(UNIT)}").status_code == 204
        assert not traces_in_redis(redis)
    assert erase(logs, "nobody", UNIT).output == "Erased 180 rows in 3 of 3 files.\n"
    assert not traces_in_log(logs)
    assert {name: totals(service, name) for name in EXPERIMENTS} == before
    assert (
        evaluate(logs, "uniform", experiment="auto").policies[0].estimates["ips"].value == estimate
    )
    assert redis.hlen("propense:{auto}:examples") == 120
    assert b'"ios"' in redis.hget("propense:{linear}:linear", "common")
    assert service.http.get("/audit").json()["events"][0]["action"] == "erase unit"

    # Their decisions still take what is sent by id, and reach the log.
    assert service.reward(told[0]).json() == {"status": "duplicate"}
    assert service.activate(page).is_success
    assert service.reward(page, slot="1").is_success
    assert not traces_in_redis(redis)
    for name in (*EXPERIMENTS, "deleted"):
        redis.hset(f"propense:{{{name}}}:meta", "sealed", int(time.time() + 999) * 10**6)
    archive(redis_server.url, logs)
    assert not traces_in_log(logs)
    rows = log_rows(logs, "auto")
    blank = [(row["key"], row["context"]) for row in rows if row["unit"] is None]
    assert (len(rows), blank) == (240, [(None, "{}")] * 120)
    assert [row["reward"] for row in log_rows(logs, "sticky") if row["slot"]] == [0, 1]


@pytest.mark.parametrize("interrupted", ["the archiver", "the eraser"])
@pytest.mark.parametrize("step", ["stage", "publish"])
def test_an_archiver_and_an_eraser_never_undo_each_other(
    service, name, tmp_path, monkeypatch, interrupted, step
):
    """One has read the file when the other replaces it."""
    service.put(name, arms=["a"], reward_window_s=1)
    service.choose_many(name, [THEIRS, {"unit": "other"}])
    wait_for_rows(service.logs, name, 2)
    [table] = (pq.ParquetFile(f).read() for f in service.logs.glob(f"*={name}/*/*.parquet"))
    table = table.replace_schema_metadata().cast(SCHEMA)

    def append(rows):
        for file in LogWriter(locate(tmp_path), name, "1").stage(rows, 0):
            file.publish()

    def append_patiently():
        try:
            append(table[1:])
        except staging.ReplacedError:
            append(table[1:])

    append(table)
    steps = [append_patiently, lambda: erase(tmp_path, UNIT)]
    first, second = steps if interrupted == "the archiver" else reversed(steps)
    owner = staging.Staging if step == "stage" else staging.StagedFile
    original = getattr(owner, step)

    def after_the_other(*arguments):
        monkeypatch.setattr(owner, step, original)
        second()
        return original(*arguments)

    monkeypatch.setattr(owner, step, after_the_other)
    first()
    assert [row["unit"] for row in log_rows(tmp_path, name)] == [None, "other", "other"]
    assert not list(tmp_path.rglob("*.tmp"))


def test_what_an_archiver_read_before_the_erasure_is_not_published(
    redis_server, start_service, tmp_path, monkeypatch
):
    service, stage = start_service("--redis-url", redis_server.url), staging.Staging.stage
    service.put("e", arms=["a"], reward_window_s=1)
    service.choose("e", **THEIRS)
    time.sleep(1.01)

    def after_an_erasure(*arguments):
        monkeypatch.setattr(staging.Staging, "stage", stage)
        service.http.delete(f"/units/{quote(UNIT)}").raise_for_status()
        return stage(*arguments)

    monkeypatch.setattr(staging.Staging, "stage", after_an_erasure)
    for rows in (0, 1):
        archive(redis_server.url, tmp_path / "logs")
        assert len(log_rows(tmp_path / "logs", "e")) == rows
        assert not traces_in_log(tmp_path / "logs")


def test_pseudonyms_and_the_retention_period(redis_server, start_service, tmp_path):
    redis, logs = redis_server.client, tmp_path / "logs"
    keys = {"all": ("a" * 16, "admin"), "some": ("b" * 16, "admin", ["e"])}
    options = "--redis-url", redis_server.url, "--keys-file", keys_file(tmp_path / "k.toml", keys)
    options += "--retain-days", 30, "--pseudonym-secret", SECRET
    service = start_service(*options)
    service.http.headers["x-api-key"] = "a" * 16
    service.put("e", arms=["a", "b"], policy={"type": "auto"}, sticky_s=99, reward_window_s=1)
    assert [service.choose("e", unit=UNIT).get("source") for _ in range(2)] == [None, "repeat"]
    old, new = ({"time_s": time.time() - days * 86_400, "id": str(days)} for days in (31, 29))
    taught = [{"arm": "a", "reward": 1} | one for one in (old, new, THEIRS | {"id": "t"})]
    service.http.post("/experiments/e/teach", json={"examples": taught}).raise_for_status()
    eventually(lambda: redis.hlen("propense:{e}:examples") >= 3)
    assert not traces_in_redis(redis, [b"team/7", sticky_digest(UNIT)])
    time.sleep(1)
    archive(redis_server.url, logs, pseudonyms=Pseudonyms(SECRET))
    pseudonym = "hmac:" + hmac.new(SECRET.encode(), UNIT.encode(), "sha256").hexdigest()[:32]
    assert {row["unit"] for row in log_rows(logs, "e")} == {pseudonym}

    path = f"/units/{quote(UNIT)}"
    assert service.http.delete(path, headers={"x-api-key": "b" * 16}).status_code == 403
    assert service.http.delete(path).status_code == 204
    assert (redis.hlen("propense:{e}:examples"), redis.hlen("propense:{e}:units")) == (1, 0)
    without_secret = erase(logs, UNIT)
    assert (without_secret.exit_code, "PSEUDONYM_SECRET" in without_secret.output) == (1, True)
    assert erase(logs, UNIT, secret=SECRET).exit_code == 0
    assert not traces_in_log(logs, [pseudonym.encode()])
    assert SECRET not in service.output.read_text()


def test_a_value_goes_when_all_who_sent_it_have_gone():
    """Such as one unit that was known by its id, and later by its pseudonym."""
    state = Summed()
    for unit in (1, 3):
        state.learn(clicks(30, units=np.full(30, unit)))
    for unit, is_kept in ((1, True), (3, False)):
        state.erase([unit])
        assert ("private@example.org" in state.model.values()) == is_kept
        assert not any(unit in senders for senders in state.sole_units.senders.values())


def test_a_late_reward_finds_all_the_examples_erased():
    examples = ExampleSample(Thinning(seen=99, at=99, all_kept=10))
    examples.add(replace(clicks(1, ids=np.array([7])), pulls=np.zeros(1)), default=0.0)
    assert len(examples) == 0


def test_the_manual_s_steps_reach_what_was_taught_from_a_log(start_service):
    service = start_service()
    service.put("old", arms=["a"], reward_window_s=1)
    service.put("new", arms=["a"], policy={"type": "auto"})
    service.choose_many("old", [THEIRS | {"unit": "user-17"}, {}])
    wait_for_rows(service.logs, "old", 2)
    teach = ["experiments", "teach", "new", str(service.logs), "--url", service.url]
    assert CliRunner().invoke(app, teach).exit_code == 0
    [steps] = examples("docs/personal-data.md", "sh", service)
    assert "Erased 1 row in" in run_example(["sh", "-e"], steps, service)
    assert service.private_redis().hlen("propense:{new}:examples") == 1
    assert not traces_in_log(service.logs)


def test_only_the_archiver_s_files_of_old_days_are_deleted(tmp_path):
    names = ["01/part-1-1.parquet", "02/part-1-1.parquet", "02/notes.txt", "03/part-1-1.parquet"]
    for name in names:
        (file := tmp_path / f"experiment=e/date=2030-01-{name}").parent.mkdir(
            parents=True, exist_ok=True
        )
        file.write_text("")
    assert delete_old_days(locate(tmp_path), 7, date(2030, 1, 10)) == 2
    left = sorted(str(path)[-12:] for path in tmp_path.glob("*/*/*.txt"))
    assert (left, len(list(tmp_path.glob("*/*")))) == (["02/notes.txt"], 2)


def test_a_file_that_cannot_be_searched_is_named(tmp_path):
    assert "no folder named experiment=NAME" in erase(tmp_path, UNIT).output
    (tmp_path / "experiment=e").mkdir()
    (tmp_path / "experiment=e" / "export.csv").write_text(UNIT)
    result = erase(tmp_path, UNIT)
    assert (result.exit_code, "export.csv" in result.output) == (1, True)
