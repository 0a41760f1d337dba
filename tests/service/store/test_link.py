"""How the link reads its URL and finds its servers."""

import asyncio
import sys
from contextlib import ExitStack

import pytest

from harness.drills.stores import cluster
from harness.processes import RedisServer, eventually, free_port
from propense.domain.errors import SetupError, StoreUnavailableError
from propense.store.redis import topology
from propense.store.redis.link import Link


@pytest.fixture
def sentinel(redis_server, tmp_path):
    settings = f"sentinel monitor main 127.0.0.1 {redis_server.port} 2\n"
    settings += "sentinel down-after-milliseconds main 200\n"
    server = RedisServer(tmp_path / "sentinel", sentinel=settings)
    yield server
    server.kill()


def send(url, *command, within_s=30):
    async def scenario():
        async with Link(url) as link:
            return await link.one(command, within_s)

    return asyncio.run(scenario())


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("127.0.0.1:6379", "expected redis://HOST:PORT"),
        ("redis://127.0.0.1:1,127.0.0.1:x", "a port is not a number"),
        ("redis+sentinel://127.0.0.1:1", "ends with /NAME"),
        ("redis://127.0.0.1:1?colour=red", "colour"),
        ("redis://127.0.0.1:1?sentinel_password=x", "sentinel_password"),
    ],
)
def test_a_bad_url_is_refused_at_once(url, message):
    with pytest.raises(SetupError, match=f"--redis-url: .*{message}"):
        Link(url)


def test_sentinels_and_their_primary_each_get_their_own_login(redis_server, sentinel):
    redis_server.client.execute_command("ACL", "SETUSER", "app", "on", ">p@ss", "~*", "+@all")
    sentinel.client.execute_command("ACL", "SETUSER", "default", "resetpass", ">a b+c")
    hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"
    url = f"redis+sentinel://app:p%40ss@{hosts}/main/3?sentinel_password=a%20b%2Bc"
    assert {b"user=app", b"db=3"} <= set(send(url, "CLIENT", "INFO").split())


@pytest.mark.slow
def test_a_primary_that_only_sentinel_finds_down_is_still_used(redis_server, sentinel):
    url = f"redis+sentinel://127.0.0.1:{sentinel.port}"
    redis_server.client.execute_command("ACL", "SETUSER", "default", "-ping")
    eventually(lambda: sentinel.client.sentinel_master("main")["is_sdown"])
    assert send(f"{url}/main", "SET", "k", 1) == b"OK"
    with pytest.raises(StoreUnavailableError, match="knows no primary named 'other'"):
        send(f"{url}/other", "GET", "k", within_s=2)


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.slow
def test_commands_to_a_healthy_redis_run_no_discovery(redis_server, tmp_path, shards):
    async def scenario(url):
        async with Link(url) as link:
            await link.one(("GET", "k"), 30)
            sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
            try:
                keys = link.primaries().values()
                return await link.all([("INCR", key) for key in keys], 30)
            finally:
                sys.setprofile(None)

    files = set()
    with ExitStack() as stack:
        url = cluster(stack, tmp_path, [])[0].split(",")[0] if shards > 1 else redis_server.url
        assert asyncio.run(scenario(url)) == [1] * shards
    assert Link.each.__code__.co_filename in files
    assert topology.__file__ not in files
