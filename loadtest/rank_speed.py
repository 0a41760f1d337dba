"""Personalizer's rank, with ten actions and their features, beside an empty FastAPI route."""

import tempfile
import time
from functools import partial
from pathlib import Path
from random import Random

import typer

from loadtest.rig import Result, Rig, compare
from loadtest.serving import BODIES, KEYS
from tests.support.processes import eventually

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


def main(seconds: int = 4, rounds: int = 5) -> None:
    """Each run has a new loop under `auto`, which was taught and goes on learning."""
    examples = history()

    def ours(stories: int) -> Result:
        with rig.propense(**KEYS) as service:
            http, loop = service.http, "/loops/news/personalizer/v1.0"
            http.put(f"{loop}/configurations/service", json={}).raise_for_status()
            for start in range(0, _TAUGHT, 1000):
                some = {"examples": examples[start : start + 1000]}
                http.post("/experiments/news/teach", json=some).raise_for_status()
            eventually(lambda: service.get("news")["model"]["pulls"] == _TAUGHT)
            eventually(lambda: "user.likes" in service.get("news")["model"]["context_fields"])
            time.sleep(1)
            return rig.load(service.url, ranks(2000, stories), rewarded=0.1, path=f"{loop}/rank")

    def empty() -> Result:
        with rig.baseline("empty_fastapi") as url:
            return rig.load(url, BODIES)

    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder), seconds)
        cases = {
            "empty FastAPI": empty,
            "rank, the same ten actions": partial(ours, 10),
            "rank, any ten of 200 actions": partial(ours, 200),
        }
        compare(cases, rounds, against="empty FastAPI")


if __name__ == "__main__":
    typer.run(main)
