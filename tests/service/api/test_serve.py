"""`propense serve` and its private Redis."""

import os
import signal
import subprocess
import sys

import pytest

from harness.processes import REDIS_ROLE, eventually, free_port, is_alive, run
from harness.traffic import send_visitors


def assert_fails_plainly(result, *phrases):
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    for phrase in phrases:
        assert phrase in result.stderr


def test_the_private_redis_is_durable_private_and_stops_with_the_service(start_service, tmp_path):
    service = start_service(folder=tmp_path / ("deep " * 30))
    children = service.children(".")
    with service.private_redis() as client:
        settings = client.config_get("appendonly", "appendfsync", "maxmemory-policy", "port")
    assert settings == {
        "appendonly": "yes",
        "appendfsync": "always",
        "maxmemory-policy": "noeviction",
        "port": "0",
    }
    assert service.stop() == 0
    assert not any(map(is_alive, children))


@pytest.mark.parametrize("redis_survives", [True, False])
def test_a_restart_after_a_kill_has_the_same_distribution(start_service, redis_survives):
    service = start_service()
    policy = {"type": "epsilon_greedy", "epsilon": 1, "anneal": True}
    service.put("e", arms=["a", "b"], policy=policy)
    told = send_visitors(service.url, "e", {"a": 1, "b": 0.5}, 1000)
    assert sum(decision["clicked"] for decision in told) >= 500
    unrewarded = service.choose("e")
    before = service.lasting("e")

    [server], ours = service.children(REDIS_ROLE), service.children("propense")
    service.process.kill()
    if not redis_survives:
        os.kill(server, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, ours)))
    assert is_alive(server) == redis_survives

    restarted = start_service()
    for arm in before["arms"]:  # The last pulls count for a little more as they age.
        arm["probability"] = pytest.approx(arm["probability"], abs=0.01)
    assert restarted.lasting("e") == before
    assert restarted.reward(unrewarded).json() == {"status": "recorded"}
    assert not is_alive(server)


def test_killed_children_are_started_again(start_service):
    service = start_service()
    service.put("e", arms=["a"])
    service.choose("e")
    killed = service.children(".")
    for child in killed:
        os.kill(child, signal.SIGKILL)
    eventually(lambda: len(set(service.children(".")) - set(killed)) == len(killed))
    eventually(lambda: service.http.get("/readyz").status_code == 200)
    assert service.get("e")["decisions"] == 1


def test_a_second_service_on_the_same_folder_is_refused(service):
    second = run("propense", "serve", "--data-dir", service.data_dir, "--port", 0)
    assert_fails_plainly(second, "another `propense serve`", "--data-dir")
    assert service.http.get("/readyz").status_code == 200


def test_a_busy_port(service, tmp_path):
    port = service.url.rpartition(":")[2]
    assert_fails_plainly(run("propense", "serve", "--data-dir", tmp_path, "--port", port), "--port")


def test_without_a_server_the_message_gives_the_install_command(tmp_path):
    result = run("propense", "serve", "--data-dir", tmp_path, PATH=str(tmp_path))
    assert_fails_plainly(result, "apt-get install redis-server", "brew install redis")


@pytest.mark.parametrize("url", ["http://127.0.0.1", "redis://:hunter2@127.0.0.1:{port}"])
@pytest.mark.slow
def test_a_bad_redis_url(url):
    result = run("propense", "serve", "--port", 0, "--redis-url", url.format(port=free_port()))
    assert_fails_plainly(result, "--redis-url")
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[experiments.a]\nfloor = 2", "[experiments.a] floor"),
        ("[experiment.a]", "'experiment'"),
        ("[experiments.a\n", "line 1"),
    ],
)
@pytest.mark.slow
def test_a_bad_config_file(tmp_path, text, named):
    (tmp_path / "bad.toml").write_text(text)
    result = run("propense", "serve", "--config", tmp_path / "bad.toml", "--data-dir", tmp_path)
    assert_fails_plainly(result, "bad.toml", named)


@pytest.mark.slow
def test_a_worker_loads_no_offline_library():
    probe = "import sys, propense.processes.worker; print({'pyarrow', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "set()"
