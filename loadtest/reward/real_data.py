"""Tasks made from real data, in which every arm's reward is known. docs/development.md has them."""

import gzip
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from propense_policies.arrays import Floats


class Task(NamedTuple):
    arms: list[str]
    contexts: list[dict[str, Any]]
    rewards: Floats  # (visits, arms)
    scale: list[float]  # the mean rewards that score 0 and 1


def _folder() -> Path:
    if "PUBLIC_DATA" not in os.environ:
        raise SystemExit("set PUBLIC_DATA to a folder that holds apps/ (docs/development.md)")
    return Path(os.environ["PUBLIC_DATA"]) / "apps"


def scales() -> dict[str, list[float]]:
    return json.loads((_folder() / "scales.json").read_text())


def read_task(name: str) -> Task:
    with gzip.open(_folder() / f"{name}.jsonl.gz") as lines:
        head, *visits = map(json.loads, lines)
    rewards = np.array([visit["rewards"] for visit in visits], float)
    return Task(head["arms"], [visit["context"] for visit in visits], rewards, scales()[name])
