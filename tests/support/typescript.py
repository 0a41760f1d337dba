"""The TypeScript client as its users get it: packed, and installed outside the checkout."""

import fcntl
import os
import shutil
import subprocess

import pytest

from harness.processes import environment
from tests.support.docs import ROOT

CLIENT = ROOT / "clients" / "typescript"
TOOLS = CLIENT / "node_modules"


def run_in(folder, *command, **settings):
    result = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=environment(**settings),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="session")
def app(tmp_path_factory):
    """The folder of an app that has the package and OpenFeature's. All test processes share it."""
    if not TOOLS.is_dir() and "REQUIRE_OTHER_CLIENTS" not in os.environ:
        pytest.skip("run `npm ci` in clients/typescript")
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "app"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            _install(folder, tmp_path_factory.mktemp("package") / "source")
    return folder


def _install(folder, source):
    shutil.copytree(CLIENT, source, ignore=shutil.ignore_patterns("node_modules", "dist"))
    (source / "node_modules").symlink_to(TOOLS)
    packed = source / run_in(source, "npm", "pack", "--silent").strip()
    folder.mkdir()
    (folder / "package.json").write_text('{"type": "module"}')
    run_in(folder, "npm", "install", "--offline", "--no-audit", "--no-fund", packed)
    assert [one.name for one in (folder / "node_modules").glob("[!.]*")] == ["propense"]
    (folder / "node_modules" / "@openfeature").symlink_to(TOOLS / "@openfeature")


def bundled(app, program, *options):
    """A module with all that it imports, as a bundler would give it to a page."""
    command = [TOOLS / ".bin" / "esbuild", "--bundle", "--format=esm", *options]
    return subprocess.run(
        command, input=program.encode(), cwd=app, stdout=subprocess.PIPE, check=True
    ).stdout
