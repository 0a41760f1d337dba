"""Compares what a release gave with what today's code gives."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

from harness.processes import run


def differences(before, now, path=""):
    """Yields a line for each part of the JSON value `before` that is lost or changed in `now`.

    An object may gain fields, and a float may differ by rounding.
    """
    if isinstance(before, dict) and isinstance(now, dict):
        for key, value in before.items():
            if key in now:
                yield from differences(value, now[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} is gone"
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for place, pair in enumerate(zip(before, now, strict=True)):
            yield from differences(*pair, f"{path}/{place}")
    elif not _same(before, now):
        yield f"{path} was {before!r} and is {now!r}"


def _same(before, now):
    if type(before) is type(now) is float:
        return math.isclose(before, now, rel_tol=1e-6, abs_tol=1e-9)
    return type(before) is type(now) and before == now


def json_of(command, *arguments, **settings):
    """What a command prints, which must succeed."""
    result = run(command, *arguments, **settings)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def under_both(release, action):
    """The results of `action(label, settings)` under the release and today's code, run at once."""
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(action, ["release", "today"], [release, {}]))
