import gc
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import RedisServer, Service

_names = itertools.count()
_SLOW_FIXTURES = {"service", "start_service", "apart", "wheel"}

# The tests already keep every core busy, and idle BLAS threads spin.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# With every library loaded, frequent collections are costly.
gc.set_threshold(50_000)


def pytest_xdist_auto_num_workers(config):
    """For the whole suite, more than the cores, as many tests wait for a process or a window."""
    return min(os.cpu_count() + 2 * (config.option.numprocesses == "auto"), 8)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests at the top level are the longest, so they must not be left until last."""
    items.sort(key=lambda item: item.path.parent != Path(__file__).parent)
    for item in items:
        if not _SLOW_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """Two workers and a private Redis, shared by the tests that break nothing."""
    running = Service(tmp_path_factory.mktemp("service"), "--workers", 2)
    running.redis = running.private_redis()
    yield running
    assert running.stop() == 0
    assert not re.search('Traceback|"exception"', running.output.read_text())


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    """A service for one file's tests, with a Redis of its own and no archiver."""
    redis = RedisServer(tmp_path_factory.mktemp("redis"))
    running = Service(tmp_path_factory.mktemp("service"), "--redis-url", redis.url)
    running.redis = redis
    yield running
    running.stop()
    redis.kill()


@pytest.fixture
def name(request):
    """A new experiment's name. The shared service's jobs stop polling it once the test is over."""
    service = request.getfixturevalue("service") if "service" in request.fixturenames else None
    yield (name := f"test-{next(_names)}")
    if service:
        service.http.delete(f"/experiments/{name}")
        for listing in ("experiments", "contextual", "taking-events", "on-catalogues"):
            service.redis.srem(f"propense:{listing}", name)
        service.http.delete(f"/catalogues/{name}")


@pytest.fixture
def start_service(tmp_path):
    started = []

    def start(*options, folder=tmp_path, **settings):
        started.append(Service(folder, *options, **settings))
        return started[-1]

    yield start
    for running in started:
        running.stop()


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path / "redis", "--appendonly", "yes", "--appendfsync", "always")
    yield server
    server.kill()


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=Path(__file__).parents[1], check=True, capture_output=True)
    return next(folder.glob("*.whl"))
