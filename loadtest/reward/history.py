"""How much of the possible gain `auto` earns, with no context, where only the past tells."""

import tempfile
import time
from pathlib import Path

import numpy as np
import typer

from harness.processes import Service
from propense.cli.terminal import progress

_OFFERS = ["books", "garden", "toys", "tools"]
_ROUND, _SUITED, _OTHER = 100, 0.3, 0.08


def main(rounds: int = 80, seed: int = 0) -> None:
    """Each new user has bought one to three of the five items of a kind, whose offer suits them."""
    random, earned = np.random.default_rng(seed), []
    with tempfile.TemporaryDirectory() as folder, progress("Playing") as show:
        service = Service(Path(folder))
        try:
            service.put("e", arms=_OFFERS, policy={"type": "auto"}, reward_events={"accept": 1})
            for turn in range(rounds):
                kinds = {f"user-{turn}-{n}": str(random.choice(_OFFERS)) for n in range(_ROUND)}
                past = [
                    {"unit": unit, "name": "purchase", "item": f"{kind}-{random.integers(5)}"}
                    for unit, kind in kinds.items()
                    for _ in range(random.integers(1, 4))
                ]
                service.http.post("/events", json={"events": past}).raise_for_status()
                made = service.choose_many("e", [{"unit": unit} for unit in kinds])
                suits = np.array([one["arm"] for one in made]) == list(kinds.values())
                takers = np.array(list(kinds))[
                    random.random(_ROUND) < np.where(suits, _SUITED, _OTHER)
                ]
                taken = [{"unit": unit, "name": "accept"} for unit in takers.tolist()]
                service.http.post("/events", json={"events": taken}).raise_for_status()
                earned.append(suits.mean())
                show((turn + 1) / rounds)
                time.sleep(0.4)
        finally:
            service.stop()
    by_chance = 1 / len(_OFFERS)
    print(
        f"{(np.mean(earned[rounds // 2 :]) - by_chance) / (1 - by_chance):.2f} of the possible gain"
    )


if __name__ == "__main__":
    typer.run(main)
