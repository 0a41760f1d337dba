"""The fingerprints of the pseudonym secrets under which workers have stored units."""

from propense.domain.errors import SetupError
from propense.domain.units import Pseudonyms
from propense.store import keys
from propense.store.experiments.reading import all_names
from propense.store.redis.link import Link


async def read_fingerprints(link: Link) -> set[str]:
    return set(await all_names(link, keys.SECRETS))


async def check_secrets(link: Link, pseudonyms: Pseudonyms) -> None:
    """Raises SetupError unless every secret that Redis needs has been given, or is forgotten."""
    if fault := pseudonyms.fault_with(await read_fingerprints(link), "Redis"):
        raise SetupError(fault)
    await link.all([("SREM", keys.SECRETS, one) for one in pseudonyms.forgotten], durable=True)


async def keep_fingerprint(link: Link, pseudonyms: Pseudonyms) -> None:
    new = pseudonyms.fingerprints - await read_fingerprints(link)
    await link.all([("SADD", keys.SECRETS, one) for one in new], durable=True)
