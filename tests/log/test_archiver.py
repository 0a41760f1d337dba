import errno
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.processes import BIN, eventually
from harness.traffic import log_rows, send_visitors, wait_for_rows
from propense.log import format
from propense.log.storage.locations import locate
from propense.log.write import writer
from propense.store.archiving import closed
from tests.support.archiving import archive


def test_a_row_holds_all_that_rescoring_needs(service, name):
    arms = ["a", {"id": "b", "features": {"price": 3}}]
    service.put(name, arms=arms, reward_window_s=1, reward_range=[-1, 9], default_reward=-1)
    context = {"device": "iös\0", "age": 41, "member": True, "score": 0.1}
    offered = ["b", {"id": "=c\n", "features": {"topic": "x"}}, "d"]
    started = datetime.now(UTC)
    decision = service.choose(name, context=context, arms=offered, exclude=["d"], key="k")
    service.reward(decision, reward=1 / 3)
    service.choose(name)

    first, second = wait_for_rows(service.logs, name, 2)
    assert first["decision_id"] == decision["decision_id"]
    assert (first["policy"], first["version"], first["key"]) == ("thompson", 1, "k")
    assert json.loads(first["context"]) == context
    assert first["arms"] == ["b", "=c\n"]
    assert json.loads(first["arm_features"]) == {"b": {"price": 3}, "=c\n": {"topic": "x"}}
    assert (first["reward"], first["rewarded"]) == (1 / 3, True)
    assert (first["reward_low"], first["reward_high"]) == (-1, 9)
    assert started - timedelta(seconds=1) < first["timestamp"] < datetime.now(UTC)
    assert first["closed_at"] - first["timestamp"] == timedelta(seconds=1)
    assert (second["key"], second["context"]) == (None, "{}")
    assert (second["reward"], second["rewarded"]) == (-1, False)

    path = next(service.logs.glob(f"experiment={name}/date=*/*.parquet"))
    assert pq.read_schema(path).equals(format.SCHEMA)
    assert pq.read_metadata(path).metadata[b"propense.format"] == b"3"
    assert (pd.read_parquet(service.logs)["experiment"] == name).sum() == 2


def test_a_shortened_window_does_not_wait_behind_a_long_one(service, name):
    service.put(name, arms=["a"], reward_window_s=3600)
    service.choose(name)
    service.put(name, arms=["a"], reward_window_s=1)
    quick = service.choose(name)
    service.http.delete(f"/experiments/{name}")
    [row] = wait_for_rows(service.logs, name, 1)
    assert row["decision_id"] == quick["decision_id"]


@pytest.fixture
def closed_ids(redis_server, start_service):
    """Closed decisions that no archiver has touched."""
    service = start_service("--redis-url", redis_server.url)
    service.put("e", arms=["a", "b"], reward_window_s=1)
    told = send_visitors(service.url, "e", {"a": 0.5, "b": 0.5}, 200)
    service.choose("e", key="k")
    time.sleep(1.01)
    return service, {decision["decision_id"] for decision in told}


def assert_logged_once(logs, ids, others=1):
    logged = [row["decision_id"] for row in log_rows(logs, "e")]
    assert len(logged) == len(set(logged)) == len(ids) + others
    assert ids <= set(logged)


def test_the_archive_command_logs_and_frees_redis(redis_server, closed_ids, tmp_path):
    command = [BIN / "propense", "archive", "--redis-url", redis_server.url, "--logs", tmp_path]
    with subprocess.Popen([*command, "--archive-interval", "0.1"]) as archiver:
        try:
            eventually(lambda: not redis_server.client.keys("*:open:*"))
        finally:
            archiver.terminate()
    assert archiver.returncode == 0
    assert_logged_once(tmp_path, closed_ids[1])
    left = {key.decode().split(":")[2] for key in redis_server.client.keys("*{e}*")}
    assert left - {"history"} == {"holdout", "meta", "stats", "touched", "versions"}


@pytest.mark.parametrize("full_rows", [10, 50_000])
def test_a_crash_between_writing_and_deleting_repeats_nothing(
    redis_server, closed_ids, tmp_path, monkeypatch, full_rows
):
    async def die(*_):
        raise SystemExit

    service, ids = closed_ids
    monkeypatch.setattr(closed, "LEASE_US", 0)
    monkeypatch.setattr(writer, "_FULL_ROWS", full_rows)
    with monkeypatch.context() as crashing:
        crashing.setattr(closed.Claim, "release", die)
        with pytest.raises(SystemExit):
            archive(redis_server.url, tmp_path)
    assert_logged_once(tmp_path, ids)
    assert redis_server.client.keys("*:open:*")

    ids.add(service.choose("e")["decision_id"])
    time.sleep(1.01)
    archive(redis_server.url, tmp_path)
    assert_logged_once(tmp_path, ids)


def test_an_archiver_paused_past_its_lease_cannot_publish(
    redis_server, closed_ids, tmp_path, monkeypatch
):
    service, ids = closed_ids
    publish = writer.StagedFile.publish

    def publish_after_a_successor(file):
        monkeypatch.setattr(writer.StagedFile, "publish", publish)
        ids.add(service.choose("e")["decision_id"])
        time.sleep(1.01)
        with ThreadPoolExecutor() as pool:
            pool.submit(archive, redis_server.url, tmp_path).result()
        publish(file)

    monkeypatch.setattr(closed, "LEASE_US", 0)
    monkeypatch.setattr(writer.StagedFile, "publish", publish_after_a_successor)
    archive(redis_server.url, tmp_path)
    assert len(ids) == 201
    assert_logged_once(tmp_path, ids)


def test_a_log_folder_that_cannot_be_written_loses_nothing(redis_server, closed_ids, tmp_path):
    (tmp_path / "experiment=e").write_text("in the way")
    archive(redis_server.url, tmp_path)
    (tmp_path / "experiment=e").unlink()
    archive(redis_server.url, tmp_path)
    assert_logged_once(tmp_path, closed_ids[1])


@pytest.mark.parametrize(
    "failure", [OSError(errno.ENOSPC, "No space left"), pa.ArrowException("No space left")]
)
def test_a_full_disk_leaves_no_staged_file_and_loses_nothing(
    redis_server, closed_ids, tmp_path, monkeypatch, caplog, failure
):
    def fail(_):
        assert list(tmp_path.glob("_staging/e/*"))
        raise failure

    (tmp_path / "_staging/e").mkdir(parents=True)
    with monkeypatch.context() as full:
        full.setattr(os, "fsync", fail)
        archive(redis_server.url, tmp_path)
    assert "No space left" in caplog.text
    assert not list(tmp_path.glob("_staging/e/*"))
    assert not log_rows(tmp_path, "e")
    archive(redis_server.url, tmp_path)
    assert_logged_once(tmp_path, closed_ids[1])


def test_light_traffic_makes_one_file_a_day(service, name, tmp_path):
    service.put(name, arms=["a"], reward_window_s=1)
    service.choose(name)
    [row] = wait_for_rows(service.logs, name, 1)
    log = writer.LogWriter(locate(tmp_path), "e", "1")
    log.discard_staged()
    for hour in range(72):
        at = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(hours=hour)
        row |= {"decision_id": str(hour), "timestamp": at, "closed_at": at}
        for file in log.stage(
            pa.Table.from_pylist([row], format.SCHEMA), int(at.timestamp() * 1e6)
        ):
            file.publish()
    assert len(list(tmp_path.rglob("*.parquet"))) == 3
    assert [row["decision_id"] for row in log_rows(tmp_path, "e")] == [*map(str, range(72))]
