"""`propense demo`: a real service, simulated visitors, and an evaluation of their log."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

from propense.cli.terminal import plain_errors, print_table
from propense.domain.errors import SetupError

if TYPE_CHECKING:
    import httpx

_CLICK_RATES = {"plain": 0.10, "question": 0.14, "listicle": 0.18, "bold": 0.26}
_ROUNDS = (50, 150, 300, 500, 1000, 2000)
_WINDOW_S = 2
_TOPICS = ("arts", "money", "science", "sport")
_READERS_A_DAY = 150
_NIGHT_S = 0.7  # for the learner, which real traffic would not outrun


def demo() -> None:
    """Run the whole loop over real HTTP with simulated visitors, then exit."""
    import httpx

    print("A news site has four headlines. Propense does not know their click rates.\n")
    with plain_errors(), tempfile.TemporaryDirectory(prefix="propense-demo-") as folder:
        with (
            _service(folder) as url,
            httpx.Client(base_url=url, trust_env=False, timeout=30) as api,
        ):
            config = {"arms": list(_CLICK_RATES), "floor": 0.2, "reward_window_s": _WINDOW_S}
            api.put("/experiments/headline", json=config).raise_for_status()
            _send_visitors(api)
            closed_at = time.monotonic() + _WINDOW_S
            _send_readers(api)
            time.sleep(max(closed_at - time.monotonic(), 0))
        _compare_with_truth(Path(folder) / "logs")


@contextmanager
def _service(data_dir: str) -> Iterator[str]:
    """Runs a service and yields its address. It archives all that has closed as it stops."""
    command = [sys.executable, "-P", "-m", "propense", "serve", "--data-dir", data_dir]
    # Without these, the demo could write to the Redis that the user has set up for real work.
    own = {name: value for name, value in os.environ.items() if not name.startswith("PROPENSE_")}
    with subprocess.Popen(
        [*command, "--port", "0"], stderr=subprocess.PIPE, text=True, env=own
    ) as process:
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


def _send_visitors(api: "httpx.Client") -> None:
    random = Random(1)
    print(f"{'':>16}" + "".join(f"{arm:>10}" for arm in _CLICK_RATES))
    print(f"{'true click rate':>16}" + "".join(f"{rate:>10.0%}" for rate in _CLICK_RATES.values()))
    print("\nShare of the traffic under Thompson sampling, each headline getting at least 5%:")
    seen = 0
    for visitors in _ROUNDS:
        shown: Counter[str] = Counter()
        for _ in range(visitors):
            reply = api.post("/choose", json={"experiment": "headline"}).raise_for_status().json()
            shown[reply["arm"]] += 1
            if random.random() < _CLICK_RATES[reply["arm"]]:
                api.post("/reward", json={"decision_id": reply["decision_id"]})
        shares = "".join(f"{shown[arm] / visitors:>10.0%}" for arm in _CLICK_RATES)
        print(f"{f'{seen + 1} to {seen + visitors}':>16}{shares}", flush=True)
        seen += visitors


def _send_readers(api: "httpx.Client") -> None:
    """Shows `auto` finding what matters in the JSON that an app has."""
    random = Random(2)
    print(
        "\nThe site also has four new stories a day, and readers who mostly click on their own "
        "topic.\nIt sends all that it knows of both to the policy `auto`, with no settings."
    )
    api.put("/experiments/stories", json={"policy": {"type": "auto"}}).raise_for_status()
    for day in range(1, 5):
        stories = [{"id": f"{topic}-{day}", "features": {"tags": [topic]}} for topic in _TOPICS]
        matched = 0
        for _ in range(_READERS_A_DAY):
            reader = {"follows": [topic := random.choice(_TOPICS)], "age": random.randint(18, 80)}
            context = {"reader": reader, "device": random.choice(["phone", "desk"])}
            body = {"experiment": "stories", "context": context, "arms": stories}
            reply = api.post("/choose", json=body).raise_for_status().json()
            matched += (is_own := reply["arm"].startswith(topic))
            if random.random() < (0.5 if is_own else 0.05):
                api.post("/reward", json={"decision_id": reply["decision_id"]})
        print(f"  Day {day}: {matched / _READERS_A_DAY:.0%} got their own topic", flush=True)
        time.sleep(_NIGHT_S)
    model = api.get("/experiments/stories").raise_for_status().json()["model"]
    print(f"It found that these matter: {', '.join(model['fields_that_matter'])}")
    print(f"and that these do not: {', '.join(model['fields_that_do_not_matter'])}")


def _compare_with_truth(logs: Path) -> None:
    from propense.cli.tables import number, with_interval
    from propense.evaluation.evaluate import evaluate

    truths = {f"always:{arm}": rate for arm, rate in _CLICK_RATES.items()}
    truths["uniform"] = sum(_CLICK_RATES.values()) / len(_CLICK_RATES)
    evaluation = evaluate(logs, list(truths), experiment="headline")
    print(
        f"\nBack to the headlines. The log has {evaluation.rows:,} decisions, with a click rate of "
        f"{evaluation.logged_value:.3f}. What would other policies have earned?"
    )
    rows = (
        (result.policy, number(truths[result.policy]), with_interval(result.value), result.verdict)
        for result in evaluation.policies
    )
    print_table(["policy", "true value", "estimate, 95% interval", "verdict"], rows)
    print("A log this short leaves much undecided; evaluate-logs says how much more would do.")
