"""`propense demo`."""

from propense.cli.terminal import plain_errors


def demo() -> None:
    """Run the whole loop over real HTTP with simulated visitors, then exit."""
    from propense.cli.demo_run import run_demo

    with plain_errors():
        run_demo()
