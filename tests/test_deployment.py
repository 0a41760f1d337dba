"""The compose file's own commands and settings, run as plain processes on loopback."""

import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pyarrow.parquet as pq
import pytest
import redis
import yaml
from prometheus_client.parser import text_string_to_metric_families

from harness.processes import BIN, REDIS_SERVER, environment, eventually, free_port

ROOT = Path(__file__).parents[1]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
DOT_ENV = {
    "PROPENSE_ADMIN_KEYS": "an-admin-key-for-tests",
    "PROPENSE_DECIDE_KEYS": "a-decide-key-for-tests",
    "REDIS_PASSWORD": "a-password-for-tests",
    "PROPENSE_ARCHIVE_INTERVAL": "0.2",
    "PROPENSE_PSEUDONYM_SECRET": "a-pseudonym-secret-for-tests",
}
ADMIN = {"x-api-key": DOT_ENV["PROPENSE_ADMIN_KEYS"]}
DECIDE = {"x-api-key": DOT_ENV["PROPENSE_DECIDE_KEYS"]}


def interpolate(text):
    """Compose's ${NAME:-default} and ${NAME:?message}."""
    return re.sub(
        r"\$\{(\w+):([-?])([^}]*)\}",
        lambda m: DOT_ENV[m[1]] if m[2] == "?" else DOT_ENV.get(m[1], m[3]),
        text,
    )


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compose")
    port, redis_port = free_port(), free_port()
    places = {
        "0.0.0.0": "127.0.0.1",
        "@redis:": "@127.0.0.1:",
        "8000": str(port),
        "6379": str(redis_port),
        "/data": str(folder),
        "/var/lib/propense": str(folder),
    }
    programs = {"redis-server": REDIS_SERVER, "python": sys.executable}
    processes = []

    def local(text):
        return re.sub("|".join(map(re.escape, places)), lambda m: places[m[0]], interpolate(text))

    def command(words):
        return [programs.get(word) or local(word) for word in words]

    def start(name, *entrypoint):
        settings = {key: local(value) for key, value in SERVICES[name]["environment"].items()}
        words = [*entrypoint, *command(SERVICES[name]["command"])]
        process = subprocess.Popen(words, env=environment(**settings), cwd=folder)
        processes.append(process)
        cleanup.callback(process.wait, 60)
        cleanup.callback(process.terminate)

    def answers(ask):
        assert all(process.poll() is None for process in processes)
        with suppress(redis.RedisError, httpx.TransportError):
            return ask()

    with ExitStack() as cleanup:
        url = local(SERVICES["service"]["environment"]["PROPENSE_REDIS_URL"])
        store = cleanup.enter_context(redis.Redis.from_url(url, protocol=2, decode_responses=True))
        start("redis")
        eventually(lambda: answers(store.ping))
        start("archiver", BIN / "propense")
        start("service", BIN / "propense")
        http = cleanup.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        )
        eventually(lambda: answers(lambda: http.get("/readyz").is_success))
        healthcheck = command(SERVICES["service"]["healthcheck"]["test"][1:])
        yield SimpleNamespace(http=http, store=store, logs=folder / "logs", healthcheck=healthcheck)
    assert [process.returncode for process in processes] == [0, 0, 0]


def post(stack, path, **body):
    return stack.http.post(path, json=body, headers=DECIDE).raise_for_status().json()


def put(stack, name, **config):
    body = {"arms": ["a", "b"], **config}
    stack.http.put(f"/experiments/{name}", json=body, headers=ADMIN).raise_for_status()


def test_a_decision_and_its_reward_reach_the_log(stack):
    put(stack, "headline", reward_window_s=3)
    decision = post(stack, "/choose", experiment="headline", unit="user-17")
    post(stack, "/reward", decision_id=decision["decision_id"])

    [file] = eventually(lambda: list(stack.logs.glob("experiment=headline/*/*.parquet")))
    [row] = pq.ParquetFile(file).read().to_pylist()
    assert row["decision_id"] == decision["decision_id"]
    assert (row["propensity"], row["reward"]) == (decision["propensity"], 1)
    assert row["unit"].startswith("hmac:")


def test_the_service_asks_for_a_key_but_its_health_check_needs_none(stack):
    assert stack.http.post("/choose", json={"experiment": "headline"}).status_code == 401
    subprocess.run(stack.healthcheck, check=True, timeout=60)


def test_redis_is_durable_and_bounded(stack):
    settings = stack.store.config_get("*")
    assert (settings["appendonly"], settings["appendfsync"]) == ("yes", "always")
    assert settings["maxmemory-policy"] == "noeviction"
    assert int(settings["maxmemory"]) > 0


@pytest.mark.parametrize("file", ["prometheus/alerts.yml", "grafana/dashboards/propense.json"])
def test_every_metric_that_monitoring_names_is_served(stack, file):
    # Some series need a contextual experiment, a trial or a refusal.
    put(stack, "offers", policy={"type": "linucb"}, challenger={"policy": {"type": "uniform"}})
    post(stack, "/choose", experiment="offers", context={"device": "ios"})
    stack.http.post("/choose", json={"experiment": "offers", "arms": []}, headers=DECIDE)

    def served():
        families = list(text_string_to_metric_families(stack.http.get("/metrics").text))
        gauges = {family.name for family in families if family.type == "gauge"}
        return gauges | {sample.name for family in families for sample in family.samples}

    named = set(re.findall(r"propense_\w+", (ROOT / "deploy" / file).read_text()))
    assert named
    eventually(lambda: named <= served())


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)
