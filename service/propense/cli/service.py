"""`propense serve`, `archive` and `upgrade`. Each option can also come from PROPENSE_<OPTION>."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from propense.cli.options import (
    ForgetSecret,
    OldSecrets,
    PseudonymSecret,
    comma_separated,
    pseudonyms_of,
    size_in_bytes,
)
from propense.cli.terminal import plain_errors, progress
from propense.domain import limits
from propense.domain.callers import Role
from propense.domain.errors import SetupError

ArchiveInterval = Annotated[
    float,
    Option(
        envvar="PROPENSE_ARCHIVE_INTERVAL",
        min=0.05,
        max=86_400,
        metavar="SECONDS",
        help="The longest that a closed decision waits to be logged.",
    ),
]
MoveAfter = Annotated[
    float,
    Option(
        envvar="PROPENSE_MOVE_AFTER",
        min=0.1,
        max=limits.WINDOW_S,
        metavar="SECONDS",
        help="The age at which an open decision moves from Redis to the log's folder.",
    ),
]
RetainDays = Annotated[
    int | None,
    Option(
        envvar="PROPENSE_RETAIN_DAYS",
        min=1,
        max=36_500,
        metavar="N",
        help="Delete the log's days, and a learner's examples, once they are this old.",
    ),
]
WaitReplicasOption = Annotated[
    str,
    Option(
        envvar="PROPENSE_WAIT_REPLICAS",
        metavar="auto|N",
        help="Acknowledge a write only once Redis's replicas have it: all that keep up, or N.",
    ),
]
_ARCHIVE_INTERVAL_S = 30.0


def _wait_replicas(text: str) -> int | Literal["auto"]:
    if text.isdecimal():
        return int(text)
    if text.lower() != "auto":
        raise SetupError(f"--wait-replicas {text}: expected auto, or a number of replicas")
    return "auto"


def serve(
    host: Annotated[str, Option(envvar="PROPENSE_HOST")] = "127.0.0.1",
    port: Annotated[int, Option(envvar="PROPENSE_PORT", min=0, max=65_535)] = 8000,
    workers: Annotated[int, Option(envvar="PROPENSE_WORKERS", min=1, max=256)] = 1,
    config: Annotated[
        Path | None, Option(envvar="PROPENSE_CONFIG", help="A TOML file of experiments.")
    ] = None,
    data_dir: Annotated[
        Path, Option(envvar="PROPENSE_DATA_DIR", help="Holds the private Redis and the log.")
    ] = Path("propense-data"),
    redis_url: Annotated[
        str | None,
        Option(
            envvar="PROPENSE_REDIS_URL",
            help="Use this Redis, and leave the log to `propense archive`.",
        ),
    ] = None,
    archive_interval: ArchiveInterval = _ARCHIVE_INTERVAL_S,
    move_after: MoveAfter = limits.MOVE_AFTER_S,
    wait_replicas: WaitReplicasOption = "auto",
    max_memory: Annotated[
        str | None,
        Option(
            envvar="PROPENSE_MAX_MEMORY",
            metavar="SIZE",
            help="For the private Redis, such as 4gb. By default, half of this machine's.",
        ),
    ] = None,
    public_keys: Annotated[
        list[str] | None,
        Option(
            envvar="PROPENSE_PUBLIC_KEYS", metavar="KEY,...", help="For pages that anyone can read."
        ),
    ] = None,
    decide_keys: Annotated[
        list[str] | None,
        Option(envvar="PROPENSE_DECIDE_KEYS", metavar="KEY,...", help="For /choose and /reward."),
    ] = None,
    admin_keys: Annotated[
        list[str] | None,
        Option(envvar="PROPENSE_ADMIN_KEYS", metavar="KEY,...", help="For every route."),
    ] = None,
    cors_origins: Annotated[
        list[str] | None,
        Option(
            envvar="PROPENSE_CORS_ORIGINS",
            metavar="ORIGIN,...",
            help="Sites whose pages may call /choose and /reward.",
        ),
    ] = None,
    trusted_proxies: Annotated[
        list[str] | None,
        Option(
            envvar="PROPENSE_TRUSTED_PROXIES",
            metavar="NETWORK,...",
            help="Proxies whose X-Forwarded-For says where a public key's request came from.",
        ),
    ] = None,
    allow_no_keys: Annotated[
        bool,
        Option(
            "--allow-no-keys",
            envvar="PROPENSE_ALLOW_NO_KEYS",
            help="Listen beyond loopback without keys.",
        ),
    ] = False,
    keys_file: Annotated[
        str | None,
        Option(
            envvar="PROPENSE_KEYS_FILE",
            metavar="FILE.toml",
            help="Named keys with roles. Changes to it apply within a second.",
        ),
    ] = None,
    keep_alive: Annotated[
        int,
        Option(
            envvar="PROPENSE_KEEP_ALIVE",
            min=1,
            metavar="SECONDS",
            help="Keep an idle connection this long: longer than your load balancer does.",
        ),
    ] = limits.KEEP_ALIVE_S,
    request_timeout: Annotated[
        float,
        Option(
            envvar="PROPENSE_REQUEST_TIMEOUT",
            min=0.1,
            metavar="SECONDS",
            help="Drop a client that stalls this long in the middle of a request.",
        ),
    ] = limits.REQUEST_TIMEOUT_S,
    retain_days: RetainDays = None,
    pseudonym_secret: PseudonymSecret = None,
    old_pseudonym_secrets: OldSecrets = None,
    forget_secret: ForgetSecret = None,
) -> None:
    """Serve decisions over HTTP."""
    from propense.processes.keys import KeySources
    from propense.processes.serve import ServeOptions, serve

    with plain_errors():
        pseudonyms = pseudonyms_of(pseudonym_secret, old_pseudonym_secrets, forget_secret)
        replicas = _wait_replicas(wait_replicas)
        most_bytes = size_in_bytes("--max-memory", max_memory) if max_memory else None
    keys_by_role: dict[Role, list[str]] = {
        "public": comma_separated(public_keys),
        "decide": comma_separated(decide_keys),
        "admin": comma_separated(admin_keys),
    }
    options = ServeOptions(
        host=host,
        port=port,
        workers=workers,
        config=config,
        data_dir=data_dir,
        redis_url=redis_url,
        archive_interval_s=archive_interval,
        move_after_s=move_after,
        wait_replicas=replicas,
        max_memory=most_bytes,
        keys=KeySources(keys_by_role, keys_file),
        trusted_proxies=comma_separated(trusted_proxies),
        cors_origins=comma_separated(cors_origins),
        allow_no_keys=allow_no_keys,
        keep_alive_s=keep_alive,
        request_timeout_s=request_timeout,
        retain_days=retain_days,
        pseudonyms=pseudonyms,
    )
    with plain_errors():
        serve(options)


def archive(
    redis_url: Annotated[str, Option(envvar="PROPENSE_REDIS_URL")],
    logs: Annotated[
        str, Option(envvar="PROPENSE_LOGS", help="The folder or s3:// URI of the log.")
    ],
    archive_interval: ArchiveInterval = _ARCHIVE_INTERVAL_S,
    move_after: MoveAfter = limits.MOVE_AFTER_S,
    retain_days: RetainDays = None,
    pseudonym_secret: PseudonymSecret = None,
    old_pseudonym_secrets: OldSecrets = None,
    forget_secret: ForgetSecret = None,
) -> None:
    """Move closed decisions from Redis to the Parquet log."""
    from propense.processes.archiver import archive
    from propense.processes.json_logging import configure_logging

    configure_logging()
    with plain_errors():
        pseudonyms = pseudonyms_of(pseudonym_secret, old_pseudonym_secrets, forget_secret)
        asyncio.run(archive(redis_url, logs, archive_interval, retain_days, pseudonyms, move_after))


def upgrade(redis_url: Annotated[str, Option(envvar="PROPENSE_REDIS_URL")]) -> None:
    """Move Redis to this release's format. Stop the earlier release first."""
    from propense.jobs.upgrade import upgrade
    from propense.store.checks import STATE_FORMAT, check_server
    from propense.store.redis.link import Link
    from propense.store.upgrades.idle import require_stopped

    async def run() -> None:
        async with Link(redis_url) as link:
            if not await check_server(link):
                print("Checking that nothing else is using this Redis.", file=sys.stderr)
                await require_stopped(link)
            with progress("Upgrading") as show:
                was_needed = await upgrade(link, show)
        print(f"Redis is {'now' if was_needed else 'already'} in state format {STATE_FORMAT}.")

    with plain_errors():
        asyncio.run(run())
