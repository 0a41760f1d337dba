"""Earlier releases, taken from the git history, for tests of what they stored and promised."""

import io
import os
import subprocess
from pathlib import Path
from zipfile import ZipFile

import pytest

from harness.processes import run

RELEASES = ["f8edb54", "e731878"]

_ROOT = Path(__file__).parents[1]
_PACKAGES = {"service": "propense", "policies": "propense_policies"}


def unpack_release(commit, folder):
    """Unpacks a release into `folder`, and returns the environment settings that select it.

    Given to `Service` or `run`, they make `propense`, `evaluate-logs` and `python` run the
    release's code. Its dependencies and its entry points are the installed ones.
    """
    with ZipFile(io.BytesIO(_archive(commit))) as archive:
        archive.extractall(folder)
    settings = {"PYTHONPATH": os.pathsep.join(str(folder / part) for part in _PACKAGES)}
    for part, package in _PACKAGES.items():
        found = run("python", "-c", f"import {package}; print({package}.__file__)", **settings)
        assert found.stdout.strip() == str(folder / part / package / "__init__.py"), found
    return settings


def _archive(commit):
    command = ["git", "-C", _ROOT, "archive", "--format=zip", commit, *_PACKAGES]
    try:
        return subprocess.run(command, capture_output=True, check=True).stdout
    except FileNotFoundError:
        cause = "git is not on PATH"
    except subprocess.CalledProcessError as error:
        cause = error.stderr.decode().strip()
    reason = f"release {commit} needs a clone with the whole git history ({cause})"
    if "CI" in os.environ:
        pytest.fail(reason)
    pytest.skip(reason)
