"""Is this Redis fit to hold our state?"""

from propense.errors import SetupError, StoreUnavailableError
from propense.store import keys
from propense.store.link import Link, Script

STATE_FORMAT = 1

_PROBE = Script("probe")


async def check_writable(link: Link) -> None:
    """Raises StoreUnavailableError if Redis is down, full or read-only."""
    await link.one(_PROBE([keys.FORMAT]))


async def check_server(link: Link) -> None:
    """Refuse, at start-up, a server that is too old or that holds another format's state."""
    try:
        info, found = await link.all([("INFO",), ("GET", keys.FORMAT)])
    except StoreUnavailableError as error:
        raise SetupError(f"{error}; check --redis-url, and that the server is running") from None
    version = str(info["redis_version"])
    if int(version.split(".")[0]) < 7:
        raise SetupError(f"this Redis is version {version}; Propense needs 7.0 or later")
    if found is None:
        await link.one(("SETNX", keys.FORMAT, STATE_FORMAT))
    elif found != b"%d" % STATE_FORMAT:
        raise SetupError(
            f"this Redis holds Propense state in format {found.decode(errors='replace')}, and "
            f"this version reads format {STATE_FORMAT}; upgrade Propense"
        )
