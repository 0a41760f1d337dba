"""Small logs for tests, and `evaluate-logs` called as a user would."""

import csv
import json
import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from propense.cli.evaluate import app

PUBLIC_DATA = Path(os.environ.get("PUBLIC_DATA", Path(__file__).parents[3] / "shared" / "data"))


def needs_public_data(folder):
    reason = f"set PUBLIC_DATA to a folder that holds {folder}/ (docs/development.md)"
    return pytest.mark.skipif(not (PUBLIC_DATA / folder).is_dir(), reason=reason)


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path


def invoke(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


def evaluate_json(path, *specs, options=()):
    result = invoke(path, *(f"--policy={spec}" for spec in specs), "--json", *options)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def values(policy):
    return {name: estimate["value"] for name, estimate in policy["estimates"].items()}
