"""`propense demo`: a real service, simulated readers and customers, and their results."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from propense.cli.demo_shop import open_shop, show_shop
from propense.cli.terminal import plain_errors, print_table
from propense.domain.errors import SetupError
from propense.simulation import news_site

if TYPE_CHECKING:
    from propense.client.blocking import Client

_NAME = "front-page"
_WINDOW_S = 2
_PAGES_A_SECOND, _PAGES_AT_ONCE = 300, 30
_PAGES_A_LINE = 1500
_MOST_LINES = 12  # of a trial
_CONFIG: dict[str, Any] = {
    "arms": news_site.STORIES,
    "floor": 0.1,
    "reward_window_s": _WINDOW_S,
    "metrics": {"complaint": {"better": "lower", "guardrail": True, "margin": 0.015}},
    "holdout": {"share": 0.1, "policy": {"type": "uniform"}},
}
_CHALLENGER = {"policy": {"type": "auto"}, "share": 0.5, "automatic": True}


def demo(
    stay: Annotated[
        bool, typer.Option(help="Go on sending readers until Ctrl-C, to watch in the console.")
    ] = False,
) -> None:
    """Run the whole loop over real HTTP with simulated readers and customers, in about a minute."""
    from propense.client.blocking import Client

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the service is stopped too
    with (
        plain_errors(),
        tempfile.TemporaryDirectory(prefix="propense-demo-") as folder,
        _service(folder) as url,
        Client(url, deadline_s=60) as client,
    ):
        client.put_experiment(_NAME, **_CONFIG)
        print(
            f"A news site fills {len(news_site.SLOTS)} slots from {len(news_site.STORIES)} "
            f"stories. Its readers are simulated.\nWatch it at {url}/#/experiments/{_NAME}"
        )
        site, customers = news_site.Readers(seed=1), open_shop(client)
        _start_without_context(client, site)
        _run_trial(client, site)
        _show_findings(client, site)
        _compare_with_truth(Path(folder) / "logs")
        show_shop(client, customers, url)
        if stay:
            print("\nThe readers keep coming, until Ctrl-C.", flush=True)
        with suppress(KeyboardInterrupt):
            while stay:
                _serve_pages(client, site)


@contextmanager
def _service(data_dir: str) -> Iterator[str]:
    """Runs a service and yields its address."""
    command = [sys.executable, "-P", "-m", "propense", "serve", "--data-dir", data_dir]
    command += ["--port", "0", "--archive-interval", "2"]
    # Without these, the demo could write to the Redis that the user has set up for real work.
    own = {name: value for name, value in os.environ.items() if not name.startswith("PROPENSE_")}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=own) as process:
        assert process.stderr is not None
        try:
            said = ""
            while not (address := re.search(r"listening on (\S+)", said)):
                if not (line := process.stderr.readline()):
                    raise SetupError(said.removeprefix("error: "))
                said += line
            yield address[1]
        finally:
            process.terminate()


def _serve_pages(client: "Client", site: news_site.Readers) -> str:
    """Serves pages at a steady rate, and returns a line of output that says how they did."""
    clicks = 0
    for _ in range(_PAGES_A_LINE // _PAGES_AT_ONCE):
        due_at = time.monotonic() + _PAGES_AT_ONCE / _PAGES_A_SECOND
        visits, outcomes = [site.visit() for _ in range(_PAGES_AT_ONCE)], []
        pages = client.choose_many(visits, experiment=_NAME, slots=news_site.SLOTS)
        for visit, page in zip(visits, pages, strict=True):
            if isinstance(page, Exception):
                raise page
            clicked = [one.id for one in page.slots if site.clicks(visit, one.id, one.arm)]
            outcomes += [{"choice": page, "slot": slot} for slot in clicked]
            if site.complains():
                outcomes.append({"choice": page, "metric": "complaint"})
            clicks += len(clicked)
        client.reward_many(outcomes)
        time.sleep(max(due_at - time.monotonic(), 0))
    return f"  {site.visits:>6,} pages   {clicks / _PAGES_A_LINE:.2f} clicks a page"


def _start_without_context(client: "Client", site: news_site.Readers) -> None:
    print("\n1. Thompson sampling looks for the stories that are best for everyone.", flush=True)
    for _ in range(2):
        print(_serve_pages(client, site), flush=True)


def _run_trial(client: "Client", site: news_site.Readers) -> None:
    print(
        "\n2. The policy `auto` reads the JSON that the site has about each reader. It gets half "
        "the\n   traffic as a challenger, and will promote itself once it is proved better,\n"
        "   and safe for complaints.",
        flush=True,
    )
    client.update_experiment(_NAME, challenger=_CHALLENGER)
    for _ in range(_MOST_LINES):
        line = _serve_pages(client, site)
        if not (trial := client.verdict(_NAME)["challenger"]):
            [step] = client.versions(_NAME, limit=1)
            print(f"{line}   {step['source']}\n  {step['evidence']['reason']}")
            return
        gain = f", gain {trial['gain']['low']:+.2f} to {trial['gain']['high']:+.2f}"
        print(f"{line}   {trial['overall']['label']}{gain * (trial['rows'] > 0)}", flush=True)


def _show_findings(client: "Client", site: news_site.Readers) -> None:
    print("\n3. What it has learned, with no settings.", flush=True)
    for _ in range(2):
        print(_serve_pages(client, site), flush=True)
    report = client.experiment(_NAME)
    model, holdout = report["model"], report["holdout"]
    print(f"  These matter: {', '.join(model['fields_that_matter'])}")
    print(f"  These do not: {', '.join(model['fields_that_do_not_matter'])}")
    for best in model["best_arms"]:
        if topic := best["when"].get("reader.follows"):
            print(f"  Best for a reader who follows {topic}: {best['arm']}")
    if holdout and holdout["rest_mean"] is not None:
        print(
            f"  The tenth of the readers who get stories at random make "
            f"{holdout['holdout_mean']:.2f} clicks each; the rest {holdout['rest_mean']:.2f}."
        )


def _compare_with_truth(logs: Path) -> None:
    from propense.cli.tables import number, with_interval
    from propense.evaluation.evaluate import evaluate

    evaluation = evaluate(logs, "uniform", experiment=_NAME)
    [result] = evaluation.policies
    print(
        f"\n4. The log has each decision's true probability, so it can tell what another policy "
        f"would\n   have earned. This is from {evaluation.decisions:,} pages."
    )
    row = "uniform", number(news_site.UNIFORM_CLICKS), with_interval(result.value), result.verdict
    print_table(["policy", "true value", "estimate, 95% interval", "verdict"], [row])
