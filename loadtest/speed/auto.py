"""`auto` on twenty fields and ten arms: its rate beside Vowpal Wabbit in a FastAPI route (the
`bench` extra), and its memory and fitting time as the decisions add up."""

import re
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import typer
from pydantic_core import from_json, to_json

from harness.processes import eventually
from harness.traffic import Connection, in_parallel
from loadtest.baselines import ARMS, contexts
from loadtest.rig import Result, Rig, compare
from propense.store.learning import examples_format
from propense_policies.features.rows import Rows
from propense_policies.state.examples import ExampleSample
from propense_policies.state.refitted import DueFit, Refitted
from propense_policies.visits import Feedback, Item

CONTEXTS = contexts(2000, fields=20)
VISITS = [{"experiment": "headline", "context": context} for context in CONTEXTS]

app = typer.Typer()


def click_rate(context: dict, arm: int) -> float:
    """Three of the fields each favour some arms."""
    favoured = [int(context["text0"][-1]), 4 + int(context["text1"][-1]), int(context["number1"])]
    return 0.02 + 0.3 * favoured.count(arm)


def _teach(connection: Connection, random: Random) -> None:
    visit = random.choice(VISITS)
    decision = connection.post("/choose", visit)[1]
    if random.random() < click_rate(visit["context"], ARMS.index(decision["arm"])):
        connection.post("/reward", {"decision_id": decision["decision_id"]})


@app.command()
def rate(seconds: int = 4, rounds: int = 5) -> None:
    """The model has found the three fields first, and goes on learning under the load."""
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder), seconds)
        with rig.propense() as service, rig.baseline("vowpal_wabbit") as theirs:
            service.put("headline", arms=ARMS, policy={"type": "auto"})
            in_parallel(service.url, _teach, 8000)

            def caught_up() -> bool:
                report = service.get("headline")
                return report["model"]["pulls"] == report["decisions"]

            def ours() -> Result:
                result = rig.load(service.url, VISITS, rewarded=0.1)
                ended_at = time.monotonic()
                eventually(caught_up)
                found = service.get("headline")["model"]["context_fields"]
                print(f"caught up in {time.monotonic() - ended_at:.1f} s, and uses {found}")
                time.sleep(3)  # so that no fit runs beside the other side's round
                return result

            eventually(caught_up)
            time.sleep(3)
            cases = {"Vowpal Wabbit": partial(rig.load, theirs, VISITS), "auto": ours}
            compare(cases, rounds, against="Vowpal Wabbit")


@app.command()
def growth(step: int = 2000) -> None:
    """What a learner does with a million decisions, without Redis. Times are of the CPU."""
    random, items = np.random.default_rng(0), [Item(arm, {}) for arm in ARMS]
    documents, stored = list(map(to_json, CONTEXTS)), {}
    model = Refitted(examples=ExampleSample(changed=set()))
    print(
        "| Decisions | Examples | Stored MB | Process MB | Blocks | Search s | Update s |"
        + "\n"
        + "|---" * 7
        + "|"
    )
    for done in range(step, 1_000_001, step):
        batch = [
            from_json(documents[place]) for place in random.integers(len(documents), size=step)
        ]
        arms = random.integers(len(ARMS), size=step)
        clicks = 1.0 * (random.random(step) < list(map(click_rate, batch, arms.tolist())))
        model.learn(Feedback(batch, np.arange(step), items, arms, np.ones(step), clicks, clicks))
        for one, packed in examples_format.pack_changes(model.examples, 10**9).items():
            stored[one] = len(packed)
            if not packed:
                del stored[one]
        if done + step in (100_000, 300_000, 1_000_000):
            model.fit, search_s = _timed(model.next_fit())
        elif done in (100_000, 300_000, 1_000_000):
            _, update_s = _timed(model.next_fit())
            resident_kb = int(
                re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]
            )
            sizes = f"{len(stored):,} | {sum(stored.values()) / 1e6:.0f} | {resident_kb / 1024:.0f}"
            fits = f"{len(model.fit.model.members[0].blocks)} | {search_s:.2f} | {update_s:.2f}"
            print(f"| {done:,} | {sizes} | {fits} |", flush=True)


def _timed(fit: DueFit) -> tuple[object, float]:
    """The fit, and the least time of three runs. Each gets rows that have kept nothing."""
    data, times_s = fit.data, []
    for _ in range(3):
        rows = {
            "contexts": Rows.of(data.contexts.objects),
            "arms": Rows.of(data.arms.objects, data.arms.ids),
        }
        started = time.process_time()
        found = replace(fit, data=replace(data, shared={}, **rows))()
        times_s.append(time.process_time() - started)
    return found, min(times_s)


if __name__ == "__main__":
    app()
