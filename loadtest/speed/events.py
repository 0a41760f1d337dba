"""One worker's rate of events, and of decisions that read a history, beside the empty route."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import typer

from loadtest.baselines import ARMS, visits
from loadtest.rig import Result, Rig, compare

_BATCH, _UNITS = 500, 50_000
_NAMES = "view", "view", "view", "search", "basket", "purchase"


def _events(random: Random, units: list[str]) -> dict:
    def event(unit: str) -> dict:
        return {"unit": unit, "name": random.choice(_NAMES), "item": f"sku-{random.randrange(999)}"}

    return {"events": list(map(event, random.choices(units, k=_BATCH)))}


def main(seconds: int = 4, rounds: int = 3) -> None:
    random = Random(0)
    bodies = [{"experiment": "e"} | visit for visit in visits(2000)]
    batches = [_events(random, [f"user-{n}" for n in range(_UNITS)]) for _ in range(100)]

    def events() -> Result:
        with rig.propense() as service:
            service.put("e", arms=ARMS, reward_events={"purchase": 1})
            found = rig.load(service.url, batches, connections=4, path="/events")
        return replace(found, rate=found.rate * _BATCH)

    def decisions(history: bool) -> Result:
        with rig.propense() as service:
            service.put("e", arms=ARMS, policy={"type": "auto"}, history=history)
            for _ in range(20):
                past = _events(random, [body["unit"] for body in bodies])
                service.http.post("/events", json=past).raise_for_status()
            return rig.load(service.url, bodies, rewarded=0.1)

    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder), seconds)
        cases = {
            "empty FastAPI": partial(rig.load_baseline, "empty_fastapi", bodies[:1]),
            f"events, in batches of {_BATCH}": events,
            "`auto`, without history": partial(decisions, history=False),
            "`auto`, with history": partial(decisions, history=True),
        }
        compare(cases, rounds, against="empty FastAPI")


if __name__ == "__main__":
    typer.run(main)
