"""The log in a real S3-compatible server: SeaweedFS, on loopback."""

import gzip
import json
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import AwsStandardS3RetryStrategy, FileSelector, S3FileSystem

from harness.processes import BIN, eventually, free_port, run
from harness.traffic import send_visitors
from propense.domain.errors import LogError
from propense.domain.units import Pseudonyms
from propense.log.read.query import Query
from propense.log.read.reading import read_log
from propense.log.storage import s3
from propense.log.storage.locations import locate
from propense.log.write import writer
from propense.log.write.erasure import erase_units
from propense.log.write.retention import delete_old_days
from propense.store.archiving import closed
from tests.support.archiving import archive

pytestmark = pytest.mark.slow
KEY, SECRET, REGION = "made-up-key", "made-up-secret", "us-east-1"


@pytest.fixture(autouse=True, scope="module")
def endpoint():
    """Nothing in this module can reach a real host or use real credentials."""
    address = f"127.0.0.1:{free_port()}"
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://{address}")
        patch.setenv("AWS_ACCESS_KEY_ID", KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_REGION", REGION)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield address


@pytest.fixture(scope="module")
def store(endpoint, tmp_path_factory):
    """A server with the bucket `logs`."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on PATH")
    folder = tmp_path_factory.mktemp("seaweedfs")
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {"s3.port": endpoint.partition(":")[2], "s3.port.grpc": free_port()}
    for role in ("master", "volume", "filer"):
        ports |= {f"{role}.port": free_port(), f"{role}.port.grpc": free_port()}
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=16", "-volume.max=32"]
    command += ["-master.peers=none", "-s3.config=s3.json", "-s3.port.iceberg=0"]
    command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    client = S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region=REGION,
        endpoint_override=endpoint,
        scheme="http",
        allow_bucket_creation=True,
        request_timeout=30,  # A server that has just started can take seconds over a write.
        retry_strategy=AwsStandardS3RetryStrategy(max_attempts=1),
    )

    def accepts_writes():
        assert server.poll() is None, (folder / "output.txt").read_text()
        with suppress(OSError):
            client.create_dir("logs")
            put(client, "logs/ready", b"ready")
            return True

    with (
        (folder / "output.txt").open("w") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as server,
    ):
        try:
            eventually(accepts_writes, within=60)
            yield client
        finally:
            server.kill()


def put(store, path, content):
    with store.open_output_stream(path, compression=None) as stream:
        stream.write(content)


def objects(store, folder):
    entries = store.get_file_info(FileSelector(folder, allow_not_found=True, recursive=True))
    return sorted(entry.path for entry in entries if entry.is_file)


def test_traffic_is_logged_once_through_every_mishap(
    store, endpoint, redis_server, start_service, monkeypatch, caplog
):
    service = start_service("--redis-url", redis_server.url)
    service.put("e", arms=["a", "b"], reward_window_s=1)
    uri, ledger = "s3://logs/traffic", []

    def visit():
        ledger.extend(send_visitors(service.url, "e", {"a": 0.3, "b": 0.7}, 80))
        time.sleep(1.01)

    def assert_log_equals_ledger():
        files = objects(store, "logs/traffic")
        assert all(path.endswith(".parquet") for path in files)
        tables = [pq.ParquetFile(store.open_input_file(path)).read() for path in files]
        rows = pa.concat_tables(tables).to_pylist()
        assert sorted((row["decision_id"], row["arm"], row["reward"]) for row in rows) == sorted(
            (told["decision_id"], told["arm"], told["clicked"]) for told in ledger
        )

    # An outage, then a crash between writing and deleting.
    async def die(*_):
        raise SystemExit

    visit()
    monkeypatch.setattr(closed, "LEASE_US", 0)
    archive(redis_server.url, f"{uri}?endpoint_override=127.0.0.1:{free_port()}&scheme=http")
    assert "it stays in Redis" in caplog.text
    with monkeypatch.context() as crashing:
        crashing.setattr(closed.Claim, "release", die)
        with pytest.raises(SystemExit):
            archive(redis_server.url, uri)
    assert_log_equals_ledger()
    assert redis_server.client.keys("*:open:*")

    # An archiver that is paused past its lease, while a successor logs more.
    publish = writer.StagedFile.publish

    def publish_after_a_successor(file):
        monkeypatch.setattr(writer.StagedFile, "publish", publish)
        visit()
        with ThreadPoolExecutor() as pool:
            pool.submit(archive, redis_server.url, uri).result()
        publish(file)

    visit()
    monkeypatch.setattr(writer.StagedFile, "publish", publish_after_a_successor)
    archive(redis_server.url, uri)
    assert len(ledger) == 240
    assert_log_equals_ledger()

    visit()
    command = [BIN / "propense", "archive", "--redis-url", redis_server.url, "--logs", uri]
    with subprocess.Popen([*command, "--archive-interval", "0.1"]) as archiver:
        try:
            eventually(lambda: not redis_server.client.keys("*:open:*"))
        finally:
            archiver.terminate()
    assert archiver.returncode == 0
    assert_log_equals_ledger()

    with_options = f"{uri}/?endpoint_override={endpoint}&scheme=http"
    outranked = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}
    result = run("evaluate-logs", with_options, "--policy", "uniform", "--json", **outranked)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert found["rows"] == len(ledger)
    clicks = sum(told["clicked"] for told in ledger)
    assert found["logged_value"] == pytest.approx(clicks / len(ledger))
    spread = run("evaluate-logs", uri, "--policy=uniform", "--json", "--scheduler=local")
    assert json.loads(spread.stdout)["logged_value"] == pytest.approx(found["logged_value"])


def test_units_are_erased_and_old_days_deleted(store):
    for file in (Path(__file__).parents[1] / "formats/2/logs").glob("*=paged/*/*"):
        put(store, "/".join(["logs/kept", *file.parts[-3:]]), file.read_bytes())
    logs = locate("s3://logs/kept")
    done = [erase_units(logs, ["u1"], Pseudonyms(), lambda _: None) for _ in range(2)]
    assert [(one.rows, one.faults) for one in done] == [(2, []), (0, [])]
    assert delete_old_days(logs, 1, date(2100, 1, 1)) == 1
    assert not (logs / "experiment=paged").names()


@pytest.mark.parametrize("one_get_bytes", [0, 1000])
def test_files_and_folders_are_found_as_on_a_disk(store, monkeypatch, one_get_bytes):
    def count(*paths):
        return sum(len(batch.reward) for batch in read_log(paths, Query()))

    monkeypatch.setattr(s3, "_ONE_GET_BYTES", one_get_bytes)
    text = b"arm,propensity,reward\na,0.5,1\n"
    for name in ("a.csv", "_hidden/b.csv", "notes.md"):
        put(store, f"logs/text/{name}", text)
    put(store, "logs/text/deep/c.csv.gz", gzip.compress(text))
    assert count("s3://logs/text/a.csv") == 1
    assert count("s3://logs/text", "s3://logs/text/a.csv") == 2
    with pytest.raises(LogError, match="s3://logs/absent does not exist"):
        count("s3://logs/absent")
    with pytest.raises(LogError, match="no bucket named absent"):
        count("s3://absent/text")
    with pytest.raises(LogError, match="patterns match only local files"):
        count("s3://logs/text/*.csv")


def test_an_object_that_is_replaced_while_it_is_read_comes_whole(store):
    put(store, "logs/growing", b"short")

    def open_then_replace(path):
        opened = store.open_input_file(path)
        put(store, path, b"a longer version")
        return opened

    racing = SimpleNamespace(open_input_file=open_then_replace, get_file_info=store.get_file_info)
    with replace(locate("s3://logs/growing"), filesystem=racing).open_arrow() as opened:
        put(store, "logs/growing", b"a version that comes too late")
        assert opened.read() == b"a longer version"


@pytest.mark.parametrize(
    ("uri", "secret", "message"),
    [
        ("s3://absent/x", SECRET, "no bucket named absent"),
        ("s3://logs/x", "wrong-secret", "denies access"),
        ("s3://logs/x?endpoint_override=127.0.0.1:{port}&scheme=http", SECRET, "does not answer"),
    ],
)
def test_the_archiver_says_why_it_cannot_start(store, redis_server, uri, secret, message):
    options = ["--redis-url", redis_server.url, "--logs", uri.format(port=free_port())]
    result = run("propense", "archive", *options, AWS_SECRET_ACCESS_KEY=secret)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert message in line
    assert secret not in line


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("gs://bucket/x", "gs:// is not supported"),
        ("s3://key:hush/hush@bucket/x", "takes no credentials"),
        ("s3://bucket?endpoint_override=key:hush@127.0.0.1", "takes no credentials"),
        ("s3://bucket?secret_key=hush", "no option 'secret_key'"),
        ("s3://bucket?scheme=ftp", "http or https"),
        ("s3:///x", "bucket's name"),
    ],
)
def test_a_bad_uri_is_refused_without_being_repeated(uri, message):
    with pytest.raises(LogError, match=message) as refusal:
        locate(uri)
    assert "hush" not in str(refusal.value)


def test_a_uri_that_asks_for_tls_outranks_the_environment(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    assert "https://127.0.0.1:1" in vars(locate("s3://bucket/logs?scheme=https")).values()
