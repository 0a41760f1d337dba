"""The fingerprints of the pseudonym secrets under which a log has units."""

from collections.abc import Set

import pyarrow as pa

from propense.domain.errors import LogError
from propense.domain.units import FINGERPRINT, FINGERPRINTS_FOLDER, Pseudonyms
from propense.log.storage.locations import Location


def read_fingerprints(logs: Location) -> set[str]:
    return set(filter(FINGERPRINT.fullmatch, (logs / FINGERPRINTS_FOLDER).names()))


def check_secrets(logs: Location, pseudonyms: Pseudonyms) -> None:
    """Raises LogError unless every secret that the log needs has been given, or is forgotten."""
    kept = read_fingerprints(logs)
    if fault := pseudonyms.fault_with(kept, "the log"):
        raise LogError(fault)
    for fingerprint in kept.intersection(pseudonyms.forgotten):
        (logs / FINGERPRINTS_FOLDER / fingerprint).delete()


def keep_fingerprints(logs: Location, fingerprints: Set[str]) -> None:
    for fingerprint in fingerprints and fingerprints - read_fingerprints(logs):
        (logs / FINGERPRINTS_FOLDER / fingerprint).write(pa.py_buffer(b""))
