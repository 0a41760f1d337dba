"""Pseudonyms and digests, which are stored in place of a unit's own id."""

import hashlib
import hmac
import re
from dataclasses import dataclass, field

from propense.domain.errors import SetupError

PSEUDONYM = re.compile("hmac:[0-9a-f]{32}")
DIGEST_BYTES = 12
_LEAST_SECRET_LENGTH = 16


@dataclass(frozen=True)
class Pseudonyms:
    """Gives each unit a name that only the holder of the secret can link to it."""

    secret: str | None = field(default=None, repr=False)  # Without one, units stay as they are.

    def __post_init__(self) -> None:
        if self.secret is not None and len(self.secret) < _LEAST_SECRET_LENGTH:
            raise SetupError(
                f"--pseudonym-secret needs at least {_LEAST_SECRET_LENGTH} characters; make one "
                "with: openssl rand -hex 24"
            )

    def of(self, unit: str) -> str:
        """A unit's pseudonym. That of a pseudonym is itself, so any process may apply this."""
        if self.secret is None or PSEUDONYM.fullmatch(unit):
            return unit
        return "hmac:" + hmac.digest(self.secret.encode(), unit.encode(), "sha256")[:16].hex()

    def spellings(self, unit: str) -> set[str]:
        """What a unit may be stored as, from before the secret was set and from after."""
        return {unit, self.of(unit)}


AS_THEY_ARE = Pseudonyms()


def sticky_digest(unit: str) -> bytes:
    """The digest under which a unit's sticky arms are kept."""
    return hashlib.blake2b(unit.encode(), digest_size=DIGEST_BYTES).digest()


def unit_number(unit: str | None) -> int:
    """A positive number by which a learner can find a unit to erase it, or 0 for no unit."""
    return int.from_bytes(sticky_digest(unit)[:8]) >> 1 | 1 if unit else 0
