"""Pseudonym secrets that are missing or changed, Redis's own files, and who can read the log."""

import os
import re
import shutil
import stat

import pytest

from harness.processes import eventually, run
from harness.traffic import log_rows, wait_for_rows
from propense.log.storage.locations import locate

SECRET, OTHER = "a-made-up-secret-for-tests", "another-made-up-secret"


def with_a_logged_unit(start_service, *options):
    service = start_service(*options)
    service.put("e", arms=["a"], reward_window_s=1, sticky_s=3600)
    service.choose("e", unit="user-17")
    wait_for_rows(service.logs, "e", 1)
    return service


def erase(service, *options):
    return run("propense", "erase", "--logs", service.logs, "--unit", "user-17", *options)


def test_a_secret_must_be_given_until_it_is_changed_or_forgotten(start_service):
    first = with_a_logged_unit(start_service, "--pseudonym-secret", SECRET)
    first.stop()
    serve = "propense", "serve", "--port", 0, "--data-dir", first.data_dir
    for wrong in ((), ("--pseudonym-secret", OTHER)):
        for refused in (run(*serve, *wrong), erase(first, *wrong)):
            assert (refused.returncode, "secret that was not given" in refused.stderr) == (1, True)
            assert SECRET not in refused.stderr

    both = "--pseudonym-secret", OTHER, "--old-pseudonym-secrets", SECRET
    changed = start_service(*both)
    changed.choose("e", unit="user-17")
    assert len({row["unit"] for row in wait_for_rows(changed.logs, "e", 2)}) == 2
    assert changed.get("e")["sticky_units"] == 2
    assert changed.http.delete("/units/user-17").status_code == 204
    assert changed.get("e")["sticky_units"] == 0
    assert "Erased 2 rows" in erase(changed, *both).stdout
    changed.stop()

    fingerprint = re.search("--forget-secret ([0-9a-f]{16})", refused.stderr)[1]
    forgetting = start_service("--pseudonym-secret", OTHER, "--forget-secret", fingerprint)
    eventually(lambda: len(list(first.logs.glob("_secrets/*"))) == 1)
    forgetting.stop()
    assert start_service("--pseudonym-secret", OTHER).choose("e")


def test_a_replica_that_lacks_a_newer_secret_does_not_claim_to_erase(
    redis_server, start_service, tmp_path
):
    url = "--redis-url", redis_server.url
    earlier = start_service(*url, folder=tmp_path / "earlier")
    start_service(*url, "--pseudonym-secret", SECRET)
    refused = earlier.http.delete("/units/user-17")
    assert (refused.status_code, "nothing was erased" in refused.text) == (409, True)
    archiver = run("propense", "archive", *url, "--logs", tmp_path / "logs")
    assert (archiver.returncode, "secret that was not given" in archiver.stderr) == (1, True)


def test_in_a_log_without_a_fingerprint_only_a_match_shows_the_secret_right(start_service):
    service = with_a_logged_unit(start_service, "--pseudonym-secret", SECRET)
    service.stop()
    shutil.rmtree(service.logs / "_secrets")
    mistyped = erase(service, "--pseudonym-secret", OTHER)
    assert (mistyped.returncode, "no fingerprint" in mistyped.stderr) == (1, True)
    assert erase(service, "--pseudonym-secret", SECRET).returncode == 0
    assert log_rows(service.logs, "e")[0]["unit"] is None


def test_the_private_redis_rewrites_its_files_after_each_erasure(start_service, tmp_path):
    (folder := tmp_path / "data" / "redis").mkdir(parents=True)
    (folder / "temp-rewriteaof-bg-7.aof").write_text("person-1")
    service = start_service()
    service.private_redis().config_set("rdbcompression", "no")  # so that a search finds all
    service.put("e", arms=["a"], policy={"type": "auto"}, sticky_s=3600)

    def is_in_files(text):
        try:
            return any(text.encode() in f.read_bytes() for f in folder.rglob("*") if f.is_file())
        except FileNotFoundError:
            return True

    for who in ("person-1", "person-2"):
        service.choose("e", unit=who, key=f"{who}-key", context={"email": f"{who}@example.org"})
    for who in ("person-1", "person-2"):
        assert is_in_files(who)
        assert service.http.delete(f"/units/{who}").status_code == 204
        eventually(lambda who=who: not is_in_files(who))


def open_to_others(folder):
    return [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & stat.S_IRWXO]


def test_the_log_is_for_its_owner_and_group_alone(start_service):
    service = with_a_logged_unit(start_service)
    assert erase(service).returncode == 0
    assert open_to_others(service.logs) == []
    for path in service.logs.rglob("*"):  # as earlier releases left them
        path.chmod(0o755 if path.is_dir() else 0o644)
    locate(service.logs).prepare_folder()
    assert open_to_others(service.logs) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_what_root_erases_stays_the_archivers_own(start_service):
    service = with_a_logged_unit(start_service)
    service.stop()
    for path in (service.logs, *service.logs.rglob("*")):
        os.chown(path, 10_001, 10_001)
    assert "Erased 1 row" in erase(service).stdout
    assert {path.stat().st_uid for path in service.logs.rglob("*")} == {10_001}
