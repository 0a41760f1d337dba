"""Contextual /choose beside Vowpal Wabbit in a FastAPI route (the `bench` extra), and how the
cost of /choose grows with the number of candidates."""

import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from random import Random

import typer

from loadtest.baselines import ARMS, contexts
from loadtest.rig import Result, Rig, compare, undisturbed

VISITS = [{"experiment": "headline", "context": context} for context in contexts(500)]


def with_candidates(count: int, varied: bool) -> list[dict[str, object]]:
    """The same candidates in every request, or a fresh half of a pool in each."""
    random, pool = Random(0), [f"article-{number}" for number in range(2 * count)]
    return [
        visit | {"arms": random.sample(pool, count) if varied else pool[:count]} for visit in VISITS
    ]


def main(seconds: int = 4, rounds: int = 3) -> None:
    def propense(policy: str, bodies: Sequence[object]) -> Result:
        with rig.propense() as service:
            service.put("headline", arms=ARMS, policy={"type": policy})
            result = rig.load(service.url, bodies, rewarded=0.1)
            time.sleep(1)
            report = service.get("headline")
            if report["model"] and report["model"]["pulls"] < 0.9 * report["decisions"]:
                print(f"{policy}: learned {report['model']['pulls']} of {report['decisions']}")
            return result

    def baseline(name: str) -> Result:
        return rig.load_baseline(name, VISITS)

    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder), seconds)
        cases = {"Vowpal Wabbit": partial(baseline, "vowpal_wabbit")}
        cases |= {p: partial(propense, p, VISITS) for p in ("linucb", "lints", "squarecb")}
        compare(cases, rounds, against="Vowpal Wabbit")

        counts = (10, 100, 1000)
        print("\n| µs a request | " + " | ".join(f"{n:,} candidates" for n in counts) + " |")
        print("|---" * (1 + len(counts)) + "|")
        for policy in ("thompson", "linucb"):
            for varied in (False, True):
                runs = (partial(propense, policy, with_candidates(n, varied)) for n in counts)
                rates = [undisturbed(run).rate for run in runs]
                label = f"{policy}, {'different' if varied else 'the same'} in each request"
                print(
                    f"| {label} | " + " | ".join(f"{1e6 / r:,.0f}" for r in rates) + " |",
                    flush=True,
                )


if __name__ == "__main__":
    typer.run(main)
