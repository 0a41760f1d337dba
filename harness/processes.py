"""Real processes for tests and drills: `propense serve`, and Redis on its own."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import redis

BIN = Path(sys.executable).parent
REDIS_SERVER = shutil.which("redis-server") or shutil.which("valkey-server") or "redis-server"
REDIS_ROLE = "redis-server|valkey-server"
# Below the range from which any connection may take a port before its server has started, and
# apart from those of the other test processes.
_FIRST_PORT = 12_000 + 1_000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = iter(range(_FIRST_PORT, _FIRST_PORT + 1_000))
ADMIN_KEY, DECIDE_KEY = "admin-0123456789abcdef", "decide-0123456789abcdef"
PUBLIC_KEY = "public-0123456789abcdef"
KEYS = {"PROPENSE_ADMIN_KEYS": ADMIN_KEY, "PROPENSE_DECIDE_KEYS": DECIDE_KEY}


def eventually(check, within=30):
    """The first true value of `check`. The limit only keeps a broken test from hanging."""
    started = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - started
        assert waited < within, "the condition never came true"
        time.sleep(min(0.03 + waited / 10, 0.3))  # Checks take CPU from what they wait for.
    return result


def free_port():
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def environment(**settings):
    inherited = {name: value for name, value in os.environ.items() if "PROPENSE_" not in name}
    return inherited | settings


def run(command, *arguments, **settings):
    return subprocess.run(
        [BIN / command, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        env=environment(**settings),
    )


def keys_file(path, keys):
    """Writes each name's key, role and any experiments."""
    tables = (
        f'[keys.{name}]\nkey = "{key}"\nrole = "{role}"\n'
        + "".join(f"experiments = {json.dumps(patterns)}\n" for patterns in limits)
        for name, (key, role, *limits) in keys.items()
    )
    path.write_text("\n".join(tables))
    return path


def self_signed(folder):
    """The files of a key and of its certificate, which is for `localhost` alone."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    names = "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"
    subprocess.run([*make.split(), *names, "-keyout", key, "-out", certificate], check=True)
    return key, certificate


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


class RedisServer:
    """`sentinel`, the text of a configuration file, makes it a Sentinel."""

    def __init__(self, folder, *options, sentinel=None, env=None):
        self._env = env
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._command = [REDIS_SERVER, "--save", ""]
        if sentinel:
            (folder / "sentinel.conf").write_text(sentinel)
            self._command = [REDIS_SERVER, folder / "sentinel.conf", "--sentinel"]
        self._command += ["--port", self.port, "--bind", "127.0.0.1", *options]
        self.start()

    def start(self, *options):
        command = [*map(str, [*self._command, *options])]
        with (self._folder / "server.log").open("a") as output:
            self.process = subprocess.Popen(command, cwd=self._folder, stdout=output, env=self._env)
        eventually(self._answers)

    def _answers(self):
        assert self.process.poll() is None, (self._folder / "server.log").read_text()
        with suppress(redis.RedisError):
            return self.client.ping()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Service:
    """`propense serve` on a free port, keeping its data and its output in `folder`."""

    def __init__(self, folder, *options, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.data_dir = folder / "data"
        self.logs = self.data_dir / "logs"
        self.output = folder / "output.txt"
        command = [BIN / "propense", "serve", "--port", 0, "--data-dir", self.data_dir]
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                [*map(str, [*command, "--archive-interval", 0.2, *options])],
                stdout=output,
                stderr=output,
                env=environment(**settings),
            )
        self.url = eventually(self._address)[1]
        key = settings.get("PROPENSE_ADMIN_KEYS")
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        self.http.get("/healthz").raise_for_status()

    def _address(self):
        assert self.process.poll() is None, self.output.read_text()
        return re.search(r"listening on (\S+) ", self.output.read_text())

    def children(self, role):
        listing = ["ps", "-A", "-ww", "-o", "pid=,ppid=,args="]
        lines = subprocess.run(listing, capture_output=True, text=True).stdout.splitlines()
        rows = [line.split(None, 2) for line in lines]
        return [int(r[0]) for r in rows if int(r[1]) == self.process.pid and re.search(role, r[2])]

    def private_redis(self):
        [server] = self.children(REDIS_ROLE)
        title = subprocess.check_output(["ps", "-ww", "-o", "args=", "-p", str(server)], text=True)
        path = re.search(r"unixsocket[: ](.*redis\.sock)", title)[1]
        return redis.Redis(unix_socket_path=path, decode_responses=True, protocol=2)

    def stop(self):
        self.http.close()
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def put(self, name, **config):
        return self.http.put(f"/experiments/{name}", json=config).raise_for_status().json()

    def get(self, name):
        return self.http.get(f"/experiments/{name}").raise_for_status().json()

    def lasting(self, name):
        """The status, less the figures that move as pending pulls age."""
        report = self.get(name) | {"leader": None}
        for arm in report["arms"]:
            for field in ("pending", "observed", "assumed_mean"):
                arm.pop(field, None)
        return report

    def arms(self, name):
        return {arm["id"]: arm for arm in self.get(name)["arms"]}

    def choose(self, name, **fields):
        reply = self.http.post("/choose", json={"experiment": name, **fields})
        assert reply.status_code == 200, reply.text
        return reply.json()

    def choose_many(self, name, requests):
        bodies = [{"experiment": name, **fields} for fields in requests]
        reply = self.http.post("/choose/batch", json={"requests": bodies}).raise_for_status()
        results = reply.json()["results"]
        assert not (errors := [one["error"] for one in results if "error" in one]), errors[0]
        return results

    def refusal(self, name, **fields):
        """The message with which /choose refuses a request."""
        reply = self.http.post("/choose", json={"experiment": name, **fields})
        assert reply.status_code == 422, reply.text
        return reply.json()["error"]["message"]

    def activate(self, decision):
        return self.http.post("/activate", json={"decision_id": decision["decision_id"]})

    def reward(self, decision, **fields):
        return self.http.post("/reward", json={"decision_id": decision["decision_id"], **fields})
