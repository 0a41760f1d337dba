"""`propense experiments`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from propense.cli.experiment_tables import (
    print_arms,
    print_experiments,
    print_state,
    print_verdict,
    print_versions,
)
from propense.cli.options import AsJson
from propense.cli.proof import check_proof
from propense.cli.remote import LOCAL, Key, Name, Url, Yes, connected, make_sure, read_object
from propense.cli.teach import teach
from propense.cli.terminal import new_app, print_json, warn
from propense.domain import limits
from propense.domain.errors import SetupError

app = new_app("Manage the experiments of a running service.")

_SPEC_HELP = "Such as thompson, epsilon_greedy:epsilon=0.2 or model:name=NAME."

Arms = Annotated[list[str] | None, Option(metavar="ID", help="Repeat it to list all the arms.")]
Policy = Annotated[str | None, Option(metavar="SPEC", help=_SPEC_HELP)]
Floor = Annotated[float | None, Option(help="Each of K arms gets at least floor / K.")]
Window = Annotated[float | None, Option(help="How long a decision accepts a reward.")]
File = Annotated[Path | None, Option(metavar="FILE.json", help="Any fields, as a JSON object.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="FIELD=VALUE", help="Any field, such as mode=shadow or sticky_s=86400."
    ),
]
Blocked = Annotated[list[str], Argument(metavar="ARM...")]
IfVersion = Annotated[int | None, Option(min=1, help="Fail unless it is still at this version.")]


def _policy_and_settings(spec: str) -> tuple[dict[str, Any], dict[str, Any]]:
    from propense.domain.specs import parse_served_policy

    policy, settings = parse_served_policy(spec)
    return policy.model_dump(), settings.model_dump(exclude_none=True)


def _setting(text: str) -> tuple[str, Any]:
    field, _, value = text.partition("=")
    if not (field and value):
        raise SetupError(f"--set {text}: expected FIELD=VALUE, with JSON or a word as the value")
    try:
        return field, json.loads(value)
    except ValueError:
        return field, value


def _fields(
    file: Path | None, spec: str | None, given: list[str] | None, **options: object
) -> dict[str, Any]:
    fields = read_object(file, limits.BODY_BYTES) if file else {}
    fields |= map(_setting, given or ())
    if "if_version" in fields:
        raise SetupError(
            f"{file or '--set'}: if_version is no field of an experiment; use --if-version"
        )
    if options["arms"] and "arms" in fields:
        raise SetupError(f"--arm and {file or '--set'} both give the arms; keep one")
    if spec:
        fields["policy"], settings = _policy_and_settings(spec)
        fields |= settings
    return fields | {name: value for name, value in options.items() if value is not None}


@app.command("list")
def list_experiments(url: Url = LOCAL, key: Key = None, as_json: AsJson = False) -> None:
    """List them."""
    with connected(url, key) as client:
        print_experiments(client.experiments(), as_json)


@app.command()
def show(name: Name, url: Url = LOCAL, key: Key = None, as_json: AsJson = False) -> None:
    """Show what each arm has earned."""
    with connected(url, key) as client:
        print_arms(report := client.experiment(name), as_json)
        trial = (
            not as_json and report["config"]["challenger"] and client.verdict(name)["challenger"]
        )
        if trial:
            print_verdict(trial)


@app.command()
def create(
    name: Name,
    arm: Arms = None,
    policy: Policy = None,
    floor: Floor = None,
    reward_window_s: Window = None,
    file: File = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
    settings: Settings = None,
) -> None:
    """Make a new one."""
    with connected(url, key) as client:
        fields = _fields(
            file, policy, settings, arms=arm, floor=floor, reward_window_s=reward_window_s
        )
        print_state(client.put_experiment(name, if_version=0, **fields), as_json)


@app.command()
def update(
    name: Name,
    arm: Arms = None,
    policy: Policy = None,
    floor: Floor = None,
    reward_window_s: Window = None,
    file: File = None,
    if_version: IfVersion = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
    settings: Settings = None,
) -> None:
    """Replace the fields that are given, and keep the others."""
    with connected(url, key) as client:
        fields = _fields(
            file, policy, settings, arms=arm, floor=floor, reward_window_s=reward_window_s
        )
        if arm:
            live = client.experiment(name)
            described = {one["id"]: one for one in live["config"]["arms"] if isinstance(one, dict)}
            fields["arms"] = [described.get(one, one) for one in arm]
            if_version = if_version or live["version"]
        print_state(client.update_experiment(name, if_version=if_version, **fields), as_json)


app.command()(teach)


@app.command()
def verdict(name: Name, url: Url = LOCAL, key: Key = None, as_json: AsJson = False) -> None:
    """Say whether the challenger is better, so far."""
    with connected(url, key) as client:
        report = client.verdict(name)
    if as_json:
        print_json(report)
    elif report["challenger"]:
        print_verdict(report["challenger"])
    else:
        print(f"{name} has no challenger.")


@app.command()
def block(
    name: Name, arms: Blocked, url: Url = LOCAL, key: Key = None, as_json: AsJson = False
) -> None:
    """Stop showing these arms, at once and to everyone."""
    with connected(url, key) as client:
        live = client.experiment(name)
        blocked = list(dict.fromkeys([*live["config"]["blocked"], *arms]))
        report = client.update_experiment(name, if_version=live["version"], blocked=blocked)
        print_state(report, as_json)
        known = {arm["id"] for arm in report["arms"]}
        warn(f"{arm!r} is blocked, but {name} has never had it" for arm in arms if arm not in known)


@app.command()
def unblock(
    name: Name, arms: Blocked, url: Url = LOCAL, key: Key = None, as_json: AsJson = False
) -> None:
    """Allow these arms again."""
    with connected(url, key) as client:
        live = client.experiment(name)
        if free := [arm for arm in arms if arm not in live["config"]["blocked"]]:
            raise SetupError(f"{free[0]!r} is not blocked in {name}")
        blocked = [arm for arm in live["config"]["blocked"] if arm not in arms]
        print_state(
            client.update_experiment(name, if_version=live["version"], blocked=blocked), as_json
        )


@app.command()
def challenge(
    name: Name,
    spec: Annotated[str, Argument(metavar="SPEC", help=f"{_SPEC_HELP} none ends the trial.")],
    share: Annotated[float, Option(min=0, max=1, help="Of the traffic.")] = 0.1,
    if_version: IfVersion = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
    automatic: Annotated[
        bool, Option("--automatic", help="Promote it or end it as soon as the verdict says so.")
    ] = False,
    method: Annotated[
        Literal["exact", "asymptotic"] | None,
        Option(help="Of the verdict. By default exact for a range of 0 to 1, else asymptotic."),
    ] = None,
    min_duration_s: Annotated[
        float | None, Option(min=0, help="No automatic promotion before it has run this long.")
    ] = None,
) -> None:
    """Give a second policy a share of the traffic."""
    with connected(url, key) as client:
        challenger = None
        if spec != "none":
            policy, settings = _policy_and_settings(spec)
            if settings:
                shared = " and ".join(settings)
                raise SetupError(f"{spec}: a challenger shares the experiment's {shared}")
            challenger = {"policy": policy, "share": share}
            challenger |= {"automatic": True} if automatic else {}
            chosen = {"method": method, "min_duration_s": min_duration_s}
            challenger |= {field: value for field, value in chosen.items() if value is not None}
        report = client.update_experiment(name, if_version=if_version, challenger=challenger)
        print_state(report, as_json)


@app.command()
def promote(
    name: Name,
    proof: Annotated[
        Path | None,
        Option(metavar="FILE.json", help="From evaluate-logs --policy challenger --json."),
    ] = None,
    if_version: IfVersion = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
    require: Annotated[
        Literal["better"] | None,
        Option(help="Fail unless that is the live verdict, and every guardrail is safe."),
    ] = None,
) -> None:
    """Give the challenger all the traffic."""
    with connected(url, key) as client:
        if proof:
            live = client.experiment(name)
            check_proof(proof, live, client)
            if_version = if_version or live["version"]
        print_state(client.promote(name, if_version=if_version, require=require), as_json)


@app.command()
def rollback(
    name: Name,
    to: Annotated[int | None, Option(min=1, help="By default, the version before.")] = None,
    if_version: IfVersion = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Serve an earlier configuration again."""
    with connected(url, key) as client:
        print_state(client.rollback(name, to, if_version=if_version), as_json)


@app.command()
def versions(
    name: Name,
    before: Annotated[int | None, Option(min=1, help="Only older than this version.")] = None,
    limit: Annotated[int, Option(min=1, max=100)] = 20,
    url: Url = LOCAL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """List the changes, newest first."""
    with connected(url, key) as client:
        print_versions(client.versions(name, before=before, limit=limit), as_json)


@app.command()
def delete(name: Name, yes: Yes = False, url: Url = LOCAL, key: Key = None) -> None:
    """Stop one, and drop its versions and what it learned. Its log stays."""
    with connected(url, key) as client:
        make_sure(f"Delete {name}, its versions and all that it has learned?", yes)
        client.delete_experiment(name)
