"""Redis as one server, a managed pair, a cluster and under Sentinel, each with its own faults."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from random import Random

from redis import BusyLoadingError, Redis, RedisError

from harness.drills.proxy import RedisProxy
from harness.processes import RedisServer, eventually, free_port

Faults = dict[str, Callable[[], None]]
CLOCK_STEP_S = 5
_DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
_PASSWORD = "drill-password"
# Replicas log in as a user of their own, which can be switched off to cut them off.
REPLICATED = (
    *("--user", "replica", "on", f">{_PASSWORD}", "+@all", "--masteruser", "replica"),
    *("--masterauth", _PASSWORD, "--repl-diskless-sync-delay", 0, *_DURABLE),
)


def _start(stack: ExitStack, folder: Path, *options: object, **more: object) -> RedisServer:
    server = RedisServer(folder, *options, **more)
    stack.callback(server.kill)
    return server


def _addresses(servers: Sequence[RedisServer]) -> str:
    return ",".join(f"127.0.0.1:{server.port}" for server in servers)


def single(stack: ExitStack, folder: Path, experiments: Sequence[str]) -> tuple[str, Faults]:
    server = _start(stack, folder / "redis", *_DURABLE)
    proxy = RedisProxy(server.port)
    stack.callback(proxy.close)

    def kill() -> None:
        server.kill()
        server.start()

    def pause() -> None:
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(2.5)  # past the deadline of a request
        server.process.send_signal(signal.SIGCONT)

    return proxy.url, {
        "kill Redis": kill,
        "pause Redis": pause,
        "cut replies": partial(_cut_replies, proxy),
        "flush scripts": server.client.script_flush,
        "fill memory": partial(_fill, server),
    }


def _cut_replies(proxy: RedisProxy) -> None:
    proxy.replies_to_drop = 20
    eventually(lambda: proxy.replies_to_drop <= 0)


def _fill(server: RedisServer) -> None:
    server.client.config_set("maxmemory", server.client.info()["used_memory"] // 2)
    time.sleep(1)
    server.client.config_set("maxmemory", 0)


def _with_clock_from(file: Path) -> dict[str, str]:
    """The environment of a process whose clock is off by the seconds in a file."""
    if not (library := next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)):
        raise SystemExit("stepping the clock needs libfaketime (sudo apt-get install libfaketime)")
    return os.environ | {
        "LD_PRELOAD": f"{library} libc.so.6",  # It cannot start beside jemalloc.
        "FAKETIME_TIMESTAMP_FILE": str(file),
        "FAKETIME_CACHE_DURATION": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }


def managed(stack: ExitStack, folder: Path, experiments: Sequence[str]) -> tuple[str, Faults]:
    """A primary and a replica behind one address, as a managed service has them."""
    (clock := folder / "clock").write_text("+0")
    options = *_DURABLE, "--repl-diskless-sync-delay", 0
    pair = [
        _start(stack, folder / f"node-{n}", *options, env=_with_clock_from(clock)) for n in "ab"
    ]
    pair[1].client.replicaof("127.0.0.1", pair[0].port)
    proxy = RedisProxy(pair[0].port)
    stack.callback(proxy.close)

    def demote() -> None:
        eventually(lambda: pair[0].client.info().get("slave0", {}).get("state") == "online")
        pair[0].client.execute_command("FAILOVER")
        eventually(lambda: pair[1].client.info()["role"] == "master")
        pair.reverse()
        proxy.redis_port = pair[0].port  # Connections that are open still lead to the other.

    def slow_down() -> None:
        proxy.delay_s = 0.04
        time.sleep(2)
        proxy.delay_s = 0

    def step_clock(offset_s: int) -> None:
        (draft := clock.with_suffix(".new")).write_text(f"{offset_s:+}")
        draft.replace(clock)
        eventually(lambda: abs(pair[0].client.time()[0] - time.time() - offset_s) < 2)

    return proxy.url, {
        f"set the clock back {CLOCK_STEP_S} s": partial(step_clock, -CLOCK_STEP_S),
        "demote the primary": demote,
        "slow the link by 40 ms": slow_down,
        f"set the clock forward {CLOCK_STEP_S} s": partial(step_clock, 0),
        "fill memory": lambda: _fill(pair[0]),
        "cut replies": partial(_cut_replies, proxy),
    }


def _is_whole(nodes: Sequence[RedisServer]) -> bool:
    infos = (node.client.execute_command("CLUSTER", "INFO") for node in nodes)
    return all(b"cluster_state:ok" in info for info in infos)


def _cluster_nodes(
    stack: ExitStack, folder: Path, count: int, *options: object
) -> list[RedisServer]:
    """The first three share the slots."""
    buses = [free_port() for _ in range(count)]
    options = *options, "--cluster-enabled", "yes", "--cluster-port"
    nodes = [_start(stack, folder / f"{bus}", *options, bus) for bus in buses]
    for epoch, slots in enumerate([(0, 5460), (5461, 10922), (10923, 16383)], 1):
        nodes[epoch - 1].client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", epoch)
        nodes[epoch - 1].client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
    for node, bus in zip(nodes[1:], buses[1:], strict=True):
        nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
    eventually(lambda: _is_whole(nodes))
    return nodes


def cluster(stack: ExitStack, folder: Path, experiments: Sequence[str]) -> tuple[str, Faults]:
    shards = _cluster_nodes(stack, folder, 3, *_DURABLE)
    random = Random(0)

    def move_slot() -> None:
        key = random.choice([*experiments, "propense:experiments"])
        slot = shards[0].client.execute_command("CLUSTER", "KEYSLOT", key)
        clients = [shard.client for shard in shards]
        source = next(c for c in clients if c.execute_command("CLUSTER", "COUNTKEYSINSLOT", slot))
        clients.remove(source)
        random.shuffle(clients)
        _migrate(slot, source, *clients)

    def kill_shard() -> None:
        shard = random.choice(shards)
        shard.kill()
        shard.start()
        eventually(lambda: _is_whole(shards))

    moves = {"move a slot": move_slot, "move another": move_slot, "move a third": move_slot}
    return f"redis://{_addresses(shards)}", moves | {"kill a shard": kill_shard}


def _migrate(slot: int, source: Redis, target: Redis, bystander: Redis) -> None:
    """The steps of `redis-cli --cluster reshard`."""
    source_id, target_id = (one.execute_command("CLUSTER", "MYID") for one in (source, target))
    port = target.connection_pool.connection_kwargs["port"]
    target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    while keys := source.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 100):
        source.migrate("127.0.0.1", port, keys, 0, 10_000)
    for node in (target, source, bystander):
        node.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)


def cut_off(primary: RedisServer) -> None:
    """Parts a primary from its replicas until it is restarted. They all stay alive."""
    primary.client.execute_command("ACL", "SETUSER", "replica", "off")
    primary.client.client_kill_filter(_type="replica")


def failover(stack: ExitStack, folder: Path, experiments: Sequence[str]) -> tuple[str, Faults]:
    """A cluster whose three shards each have a replica."""
    nodes = _cluster_nodes(stack, folder, 6, *REPLICATED, "--cluster-node-timeout", 1500)
    pairs = [[primary, replica] for primary, replica in zip(nodes[:3], nodes[3:], strict=True)]
    for primary, replica in pairs:
        own_id = primary.client.execute_command("CLUSTER", "MYID")
        replica.client.execute_command("CLUSTER", "REPLICATE", own_id)

    def wait_until_replicated() -> None:
        def is_known_to_all() -> bool:
            listings = (node.client.execute_command("CLUSTER", "NODES") for node in nodes)
            return all(one.count(b"slave") == 3 and b"fail" not in one for one in listings)

        def is_online(primary: RedisServer) -> bool:
            return primary.client.info().get("slave0", {}).get("state") == "online"

        def is_settled() -> bool:
            with suppress(BusyLoadingError):  # A replica is taking its primary's data.
                return is_known_to_all() and all(is_online(primary) for primary, _ in pairs)
            return False

        eventually(is_settled, within=60)
        time.sleep(2)  # Workers look for a replica that has caught up once a second.

    wait_until_replicated()
    turns = cycle(pairs)

    def kill_primary(is_cut_off_first: bool) -> None:
        primary, replica = pair = next(turns)
        if is_cut_off_first:
            cut_off(primary)
            time.sleep(1)
        primary.kill()
        eventually(lambda: replica.client.info()["role"] == "master", within=60)
        primary.start()
        pair.reverse()
        wait_until_replicated()

    def restart_replica() -> None:
        replica = next(turns)[1]
        replica.kill()
        time.sleep(3)
        replica.start()
        wait_until_replicated()

    return f"redis://{_addresses(nodes)}", {
        "cut a primary off for 1 s, then kill it": partial(kill_primary, True),
        "kill a primary": partial(kill_primary, False),
        "stop a replica for 3 s": restart_replica,
        "cut another off for 1 s, then kill it": partial(kill_primary, True),
    }


def small(stack: ExitStack, folder: Path, experiments: Sequence[str]) -> tuple[str, Faults]:
    """A server that is soon full. filling.py has its fault, which needs the service."""
    return _start(stack, folder / "redis", *_DURABLE, "--maxmemory", "96mb").url, {}


def sentinel(stack: ExitStack, folder: Path, experiments: Sequence[str]) -> tuple[str, Faults]:
    nodes = [_start(stack, folder / f"node-{n}", *REPLICATED) for n in range(3)]
    primary = nodes[0]
    for replica in nodes[1:]:
        replica.client.replicaof("127.0.0.1", primary.port)

    def replicated() -> bool:
        links = (node.client.info().get("master_link_status") for node in nodes)
        return list(links).count("up") == primary.client.info()["connected_slaves"] == 2

    eventually(replicated)
    settings = f"sentinel monitor main 127.0.0.1 {primary.port} 2\n"
    settings += "sentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 3000\n"
    watchers = [_start(stack, folder / f"sentinel-{n}", sentinel=settings) for n in range(3)]

    def watched() -> bool:
        views = [watcher.client.sentinel_master("main") for watcher in watchers]
        return all(
            (view["port"], view["num-slaves"], view["num-other-sentinels"]) == (primary.port, 2, 2)
            for view in views
        )

    eventually(watched)

    def promoted() -> RedisServer | None:
        with suppress(RedisError):
            port = watchers[0].client.sentinel_master("main")["port"]
            return next((n for n in nodes if n.port == port and n is not primary), None)

    def kill_primary() -> None:
        nonlocal primary
        fallen = primary
        fallen.kill()
        primary = eventually(promoted, within=60)
        fallen.start("--replicaof", "127.0.0.1", primary.port)
        eventually(lambda: replicated() and watched(), within=60)

    def cut_off_and_kill_primary() -> None:
        cut_off(primary)
        time.sleep(1)
        kill_primary()

    return f"redis+sentinel://{_addresses(watchers)}/main", {
        "kill the primary": kill_primary,
        "cut the primary off for 1 s, then kill it": cut_off_and_kill_primary,
    }


STORES = {
    "single": single,
    "managed": managed,
    "cluster": cluster,
    "sentinel": sentinel,
    "failover": failover,
    "full": small,
}
