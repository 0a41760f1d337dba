"""How long the console takes with very many experiments, and with very many arms in one."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import typer
from playwright.sync_api import sync_playwright

from harness.browser import arm_rows, field, press
from harness.processes import Service
from harness.traffic import send_batches
from loadtest.baselines import ARMS
from loadtest.speed.large_requests import beside_others, candidates
from propense.domain import limits


def main(experiments: int = 2000, rounds: int = 5) -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        service = Service(Path(folder), "--archive-interval", 30)
        try:
            for name in ("other", *(f"e{number}" for number in range(experiments))):
                service.put(name, arms=ARMS)
            service.put("wide", arms=candidates(limits.ARMS, 4), floor=1)
            send_batches(service, "wide", [{}] * 20_000, lambda _, __, r: [{}] * (r.random() < 0.1))
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

            def show(address: str, selector: str) -> None:
                page.goto("about:blank")
                page.goto(f"{service.url}/#/{address}")
                page.locator(selector).first.wait_for()

            def search() -> None:
                page.get_by_role("searchbox").fill(time.strftime("e1%S"))

            def edit() -> None:
                show("experiments/wide/edit", "textarea")
                field(page, "Reward window").fill(str(round(time.time()) % 10_000 + 600))
                press(page, "Save")
                arm_rows(page).first.wait_for()

            steps: dict[str, Callable[[], None]] = {
                f"open the list of {experiments:,} experiments": lambda: show("", "tbody tr"),
                "search it": search,
                f"open an experiment of {limits.ARMS:,} arms": lambda: show(
                    "experiments/wide", ".track"
                ),
                "sort its arms": lambda: press(page, "Observed mean"),
                "open its form, save a change and see the result": edit,
            }
            print("| Step | ms | Others' longest wait, ms |\n|---|---|---|")
            for label, step in steps.items():
                runs = [beside_others(service, step) for _ in range(rounds)]
                took, waited = map(statistics.median, zip(*runs, strict=True))
                print(f"| {label} | {took:,.0f} | {waited:.0f} |", flush=True)
        finally:
            service.stop()


if __name__ == "__main__":
    typer.run(main)
