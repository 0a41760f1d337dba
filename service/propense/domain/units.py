"""Pseudonyms and digests, which are stored in place of a unit's own id."""

import hashlib
import hmac
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from propense.domain.errors import SetupError

PSEUDONYM = re.compile("hmac:[0-9a-f]{32}")
FINGERPRINT = re.compile("[0-9a-f]{16}")
FINGERPRINTS_FOLDER = "_secrets"  # in a log, with an empty file for each
DIGEST_BYTES = 12
_LEAST_SECRET_LENGTH = 16


@dataclass(frozen=True)
class Pseudonyms:
    """Gives each unit a name that only the holder of the secret can link to it."""

    secret: str | None = field(default=None, repr=False)  # Without one, units stay as they are.
    # Those that units were stored under before, and under which erasure must still look.
    old_secrets: Sequence[str] = field(default=(), repr=False)
    forgotten: Sequence[str] = ()  # the fingerprints of secrets that are no longer to be asked for

    def __post_init__(self) -> None:
        if self.secret is not None and len(self.secret) < _LEAST_SECRET_LENGTH:
            raise SetupError(
                f"--pseudonym-secret needs at least {_LEAST_SECRET_LENGTH} characters; make one "
                "with: openssl rand -hex 24"
            )
        for fingerprint in self.forgotten:
            if not FINGERPRINT.fullmatch(fingerprint):
                raise SetupError("--forget-secret takes a fingerprint, which is 16 hex digits")
            if fingerprint in map(_fingerprint, self._secrets):
                raise SetupError(f"--forget-secret {fingerprint}: that secret has been given too")

    @property
    def _secrets(self) -> list[str]:
        return list(filter(None, [self.secret, *self.old_secrets]))

    @property
    def fingerprints(self) -> set[str]:
        """What to keep with the data, by which to know its secret again. It is one or none."""
        return {_fingerprint(self.secret)} if self.secret else set()

    def of(self, unit: str) -> str:
        """A unit's pseudonym. That of a pseudonym is itself, so any process may apply this."""
        if self.secret is None or PSEUDONYM.fullmatch(unit):
            return unit
        return _pseudonym(self.secret, unit)

    def spellings(self, unit: str) -> set[str]:
        """What a unit may be stored as, from before any secret was set and under each since."""
        return {unit, *(_pseudonym(secret, unit) for secret in self._secrets)}

    def fault_with(self, kept: Collection[str], where: str) -> str | None:
        """Why these secrets will not do for data that is kept with these fingerprints, if so."""
        missing = sorted(set(kept) - {*map(_fingerprint, self._secrets), *self.forgotten})
        if not missing:
            return None
        return (
            f"{where} has units under a pseudonym secret that was not given (its fingerprint is "
            f"{missing[0]}), so erasure could not find them. Set PROPENSE_PSEUDONYM_SECRET "
            "to it. To change it, set the new one, and the old one as "
            f"PROPENSE_OLD_PSEUDONYM_SECRETS. If it is lost, pass --forget-secret {missing[0]}"
        )


def _pseudonym(secret: str, unit: str) -> str:
    return "hmac:" + hmac.digest(secret.encode(), unit.encode(), "sha256")[:16].hex()


def _fingerprint(secret: str) -> str:
    # No unit's id is these bytes, as they are not UTF-8.
    return hmac.digest(secret.encode(), b"\xfffingerprint", "sha256")[:8].hex()


AS_THEY_ARE = Pseudonyms()


@lru_cache(maxsize=4096)
def sticky_digest(unit: str) -> bytes:
    """The digest under which Redis keeps what is a unit's, such as its sticky arms."""
    return hashlib.blake2b(unit.encode(), digest_size=DIGEST_BYTES).digest()


def unit_number(unit: str | None) -> int:
    """A positive number by which a learner can find a unit to erase it, or 0 for no unit."""
    return int.from_bytes(sticky_digest(unit)[:8]) >> 1 | 1 if unit else 0
