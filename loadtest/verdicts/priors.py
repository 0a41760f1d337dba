"""What a verdict gains from each unit's past spending, and whether it still holds its 95%."""

import numpy as np
import typer

from harness.spenders import KINDS, Spenders
from propense.cli.terminal import progress

_LOOKS = np.unique((1000 * 1.2 ** np.arange(19)).astype(int))


def main(runs: int = 200, lift: float = 0.06) -> None:
    print("| Verdict | Prior | Units to a verdict | Always held the truth |\n|---|---|---|---|")
    for kind in KINDS:
        for uses_prior in (False, True):
            needed, held = [], []
            with progress(kind) as show:
                for seed in range(runs):
                    people = Spenders(kind, int(_LOOKS[-1]), lift, seed, uses_prior)
                    gains = np.array(list(people.gains(_LOOKS)))
                    needed.append(np.append(_LOOKS[gains[:, 0] > 0], _LOOKS[-1])[0])
                    held.append(
                        ((gains[:, 0] <= people.truth) & (people.truth <= gains[:, 1])).all()
                    )
                    show((seed + 1) / runs)
            figures = f"{np.mean(needed):,.0f} | {np.mean(held):.1%}"
            print(f"| {kind} | {'yes' if uses_prior else 'no'} | {figures} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
