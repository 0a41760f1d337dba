"""`propense serve`, which applies the config file and supervises the service's processes.

It starts Redis and the archiver unless it was given a Redis, then the learner, then the workers.
"""

import asyncio
import ipaddress
import json
import logging
import re
import shlex
import socket
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from propense.domain.errors import SetupError
from propense.domain.experiment import ExperimentConfig
from propense.domain.limits import BACKLOG
from propense.domain.units import FINGERPRINT, FINGERPRINTS_FOLDER, Pseudonyms
from propense.experiments.config_file import apply_from_file, read_config_file
from propense.experiments.service import ExperimentService
from propense.processes.child import spawn
from propense.processes.json_logging import configure_logging
from propense.processes.keys import KeySources
from propense.processes.supervisor import Supervisor
from propense.store.checks import check_server, require_present_format
from propense.store.erasure.fingerprints import check_secrets, keep_fingerprint
from propense.store.redis.link import Link
from propense.store.redis.private_server import PrivateServer, private_server
from propense.store.redis.replicas import WaitReplicas

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServeOptions:
    """The options of `propense serve`, which cli/service.py describes."""

    host: str
    port: int
    workers: int
    config: Path | None
    data_dir: Path
    redis_url: str | None
    archive_interval_s: float
    move_after_s: float
    wait_replicas: WaitReplicas
    max_memory: int | None
    keys: KeySources
    cors_origins: list[str]
    trusted_proxies: list[str]
    allow_no_keys: bool
    keep_alive_s: int
    request_timeout_s: float
    retain_days: int | None
    pseudonyms: Pseudonyms


def serve(options: ServeOptions) -> None:
    configure_logging()
    if options.wait_replicas not in (0, "auto") and not options.redis_url:
        raise SetupError("--wait-replicas needs --redis-url: the private Redis has no replica")
    if options.max_memory is not None and options.redis_url:
        raise SetupError("--max-memory is for the private Redis; set your own server's maxmemory")
    experiments = read_config_file(options.config) if options.config else {}
    with ExitStack() as stack:
        server = None
        if not options.redis_url:
            server = stack.enter_context(private_server(options.data_dir, options.max_memory))
        redis: dict[str, Any] = {
            "redis_url": server.url if server else options.redis_url,
            "wait_replicas": 0 if server else options.wait_replicas,
        }
        listener = stack.enter_context(_listen(options.host, options.port))
        access = _access(options, listener)
        metrics_dir = stack.enter_context(tempfile.TemporaryDirectory(prefix="propense-metrics-"))
        supervisor = stack.enter_context(Supervisor())

        if server and not _start_redis(supervisor, server):
            return
        logs = options.data_dir / "logs" if server else None
        asyncio.run(_prepare(Link(*redis.values()), experiments, options.pseudonyms, logs))
        if logs:
            archiver = {
                **redis,
                "logs": logs,
                "interval_s": options.archive_interval_s,
                "move_after_s": options.move_after_s,
                "retain_days": options.retain_days,
                "pseudonyms": asdict(options.pseudonyms),
            }
            supervisor.add("the archiver", partial(spawn, "archiver", archiver))
        learner = {**redis, "retain_days": options.retain_days, "is_private": bool(server)}
        supervisor.add("the learner", partial(spawn, "learner", learner))
        worker = {
            **redis,
            "listener_fd": listener.fileno(),
            "keys": asdict(options.keys),
            "access": access,
            "keep_alive_s": options.keep_alive_s,
            "request_timeout_s": options.request_timeout_s,
            "retain_days": options.retain_days,
            "pseudonyms": asdict(options.pseudonyms),
        }
        environment = {"PROMETHEUS_MULTIPROC_DIR": metrics_dir}
        start_worker = partial(spawn, "worker", worker, environment, [listener.fileno()])
        supervisor.add("a worker", start_worker, options.workers)

        print(_welcome(listener, experiments, logs), file=sys.stderr, flush=True)
        supervisor.watch()
        # While it is open here, clients would queue for workers that have already left.
        listener.close()


def _access(options: ServeOptions, listener: socket.socket) -> dict[str, object]:
    """The fields of api.access.Access but its keys. This process must not import that class."""
    options.keys.read()
    loopback_only = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    if not (options.keys or loopback_only or options.allow_no_keys):
        raise SetupError(
            f"--host {options.host} lets others reach this service, and it has no keys. Set "
            "PROPENSE_ADMIN_KEYS and PROPENSE_DECIDE_KEYS, or pass --keys-file or --allow-no-keys"
        )
    origins = [origin.lower().removesuffix("/") for origin in options.cors_origins]
    for origin in origins:
        if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*\s]+", origin):
            raise SetupError(f"--cors-origins {origin}: name each one, as https://news.example")
    try:
        proxies = [str(ipaddress.ip_network(one, strict=False)) for one in options.trusted_proxies]
    except ValueError as error:
        raise SetupError(f"--trusted-proxies: {error}, such as 10.0.0.0/8") from None
    return {"cors_origins": origins, "loopback_only": loopback_only, "trusted_proxies": proxies}


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise SetupError(
            f"cannot listen on {host}:{port} ({error.strerror}); choose another --host or --port"
        ) from None


def _start_redis(supervisor: Supervisor, server: PrivateServer) -> bool:
    """Starts Redis and waits until it is ready. Returns False if a signal came first."""
    [redis] = supervisor.add("Redis", server.start)
    while not server.is_ready() and not supervisor.stopping:
        if redis.process.poll() is not None:
            raise server.failure()
        time.sleep(0.02)
    return not supervisor.stopping


async def _prepare(
    link: Link,
    experiments: Mapping[str, ExperimentConfig],
    pseudonyms: Pseudonyms,
    logs: Path | None,
) -> None:
    """`logs` is given with a private Redis, whose archiver must not be left to refuse them."""
    async with link:
        if logs is None:
            await require_present_format(link)
        elif not await check_server(link):  # No other release can be using it.
            from propense.jobs.upgrade import upgrade  # Its libraries are slow to load.

            await upgrade(link, lambda done: logger.info("upgrading the state: %.0f%%", 100 * done))
        kept = [file.name for file in (logs / FINGERPRINTS_FOLDER).glob("*")] if logs else []
        if fault := pseudonyms.fault_with(list(filter(FINGERPRINT.fullmatch, kept)), "the log"):
            raise SetupError(fault)
        await check_secrets(link, pseudonyms)
        await keep_fingerprint(link, pseudonyms)
        for name, config in experiments.items():
            await apply_from_file(ExperimentService(link), name, config)


def _welcome(
    listener: socket.socket, experiments: Mapping[str, ExperimentConfig], logs: Path | None
) -> str:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    lines = [f"Propense is listening on {url} with its console. Try:", ""]
    name = next((name for name, config in experiments.items() if config.arms), None)
    if name is None:
        name = "headline"
        lines.append(f"""  curl -X PUT {url}/experiments/{name} -d '{{"arms": ["a", "b"]}}'""")
    body = shlex.quote(json.dumps({"experiment": name, "key": "user-17"}))
    lines += [f"  curl {url}/choose -d {body}", f"  curl {url}/reward -d {body}"]
    lines += [f"  curl {url}/experiments/{name}", ""]
    if logs:
        lines.append(f"A decision reaches the log in {logs} once its reward window has closed.")
    else:
        lines.append("Run `propense archive` too: until then, closed decisions stay in Redis.")
    return "\n".join(lines)
