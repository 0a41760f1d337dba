import tempfile
from pathlib import Path

import typer

from harness.drills.drill import Plan, run_drill


def main(
    store: str,
    operations: int = 1_000_000,
    faults: int = 50,
    only: str = "",
    wait_replicas: str = "auto",
    window: float = 10,
    pause: float = 2,
    batch_senders: int = 12,
) -> None:
    """STORE is single, managed, cluster, sentinel, failover or full.

    --only is a pattern for the faults' names.
    """
    with tempfile.TemporaryDirectory() as folder:
        outcome = run_drill(
            Plan(
                store,
                operations,
                faults,
                only,
                wait_replicas,
                window_s=window,
                pause_s=pause,
                batch_senders=batch_senders,
            ),
            Path(folder),
        )
    ledger = outcome.ledger
    print("Acknowledged:", ", ".join(f"{n:,} {kind}" for kind, n in ledger.operations.items()))
    print(f"{ledger.retries:,} retries, over {outcome.faults.total()} faults:")
    for name, count in outcome.faults.items():
        print(f"  {count} × {name}")
    if again := ledger.decided_again:
        print(
            f"{len(again)} keys were retried past their window, for {min(again):.1f} to "
            f"{max(again):.1f} s, and rightly got another decision."
        )
    for kind, count in outcome.discrepancies.items():
        print(f"FOUND {count:,} {kind}")
    if outcome.discrepancies:
        raise typer.Exit(1)
    print("Nothing acknowledged was lost, and nothing was counted twice.")


typer.run(main)
