"""Personalizer's rank, with ten actions and their features, beside an empty FastAPI route."""

import tempfile
import time
from functools import partial
from pathlib import Path
from random import Random

import typer

from harness.processes import Service, eventually
from loadtest.rig import Result, Rig, compare
from loadtest.serving import BODIES, KEYS

TOPICS = ["sport", "politics", "science", "travel", "food"]
_TAUGHT = 8_000


def action(number: int) -> dict:
    story = {"topic": TOPICS[number % 5], "minutes": 2 + number % 7, "video": number % 3 == 0}
    return {"id": f"story-{number}", "features": [{"story": story}, {"desk": f"d{number % 4}"}]}


def ranks(count: int, stories: int) -> list[dict]:
    """Each has ten of the stories, and a context of five features."""
    random = Random(0)
    return [
        {
            "contextFeatures": [
                {"user": {"likes": random.choice(TOPICS), "age": random.randrange(16, 80)}},
                {"visit": {"hour": random.randrange(24), "weekend": random.random() < 0.3}},
                {"device": random.choice(["ios", "android", "desktop"])},
            ],
            "actions": [action(number) for number in sorted(random.sample(range(stories), 10))],
        }
        for _ in range(count)
    ]


def history() -> list[dict]:
    """Readers click on the topic that they like, so that the model has something to work out."""
    random, examples = Random(1), []
    for number, rank in enumerate(ranks(_TAUGHT, 10)):
        shown = random.choice(rank["actions"])
        context, features = (
            {name: value for one in objects for name, value in one.items()}
            for objects in (rank["contextFeatures"], shown["features"])
        )
        rate = 0.3 if context["user"]["likes"] == features["story"]["topic"] else 0.05
        earned = {"id": str(number), "arm": shown["id"], "reward": int(random.random() < rate)}
        examples.append(earned | {"context": context, "features": features})
    return examples


def teach(service: Service, examples: list[dict]) -> None:
    for start in range(0, len(examples), 1000):
        some = {"examples": examples[start : start + 1000]}
        service.http.post("/experiments/news/teach", json=some).raise_for_status()
    eventually(lambda: service.get("news")["model"]["pulls"] == len(examples))
    eventually(lambda: "user.likes" in service.get("news")["model"]["context_fields"])
    time.sleep(1)


def main(seconds: int = 4, rounds: int = 5) -> None:
    """Each run has a new loop under `auto`. One that was taught gets rewards, and learns on."""
    examples = history()

    def ours(stories: int, taught: bool) -> Result:
        with rig.propense(**KEYS) as service:
            loop = "/loops/news/personalizer/v1.0"
            service.http.put(f"{loop}/configurations/service", json={}).raise_for_status()
            if taught:
                teach(service, examples)
            bodies, rewarded = ranks(2000, stories), 0.1 if taught else 0
            return rig.load(service.url, bodies, rewarded=rewarded, path=f"{loop}/rank")

    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder), seconds)
        cases = {
            "empty FastAPI": partial(rig.load_baseline, "empty_fastapi", BODIES),
            "a new loop, without rewards": partial(ours, 10, taught=False),
            "a taught loop, 10% rewarded": partial(ours, 10, taught=True),
            "the same, with any ten of 200 actions": partial(ours, 200, taught=True),
        }
        compare(cases, rounds, against="empty FastAPI")


if __name__ == "__main__":
    typer.run(main)
