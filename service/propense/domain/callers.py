"""Who is calling: a key's name, its role, and the experiments that it reaches."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from hashlib import blake2b
from typing import Literal, NamedTuple

from propense.domain.errors import ForbiddenError
from propense.domain.names import is_name

Role = Literal["public", "decide", "read", "admin"]

LEAST_KEY_LENGTH = 16
KEY_ADVICE = (
    f"a key needs at least {LEAST_KEY_LENGTH} ASCII characters and no spaces; make one with: "
    "openssl rand -hex 24"
)

_KEYS_FOR = {
    "public": "a public, decide or admin",
    "decide": "a decide or admin",
    "read": "a read or admin",
    "admin": "an admin",
}


class Allowance(NamedTuple):
    """How many operations one address may have with a public key."""

    per_minute: int = 300
    per_day: int = 3_000


@dataclass(frozen=True, slots=True)
class Caller:
    """The holder of a key. With `patterns`, it reaches only experiments and models so named."""

    name: str
    role: Role
    patterns: tuple[str, ...] | None = None
    allowance: Allowance = Allowance()  # noqa: RUF009 (it cannot be changed)
    address: str = ""  # from which a public key's request came

    @property
    def is_public(self) -> bool:
        return self.role == "public"

    def has(self, role: Role) -> bool:
        return self.role in (role, "admin") or (role == "public" and self.role == "decide")

    def require(self, role: Role) -> None:
        if not self.has(role):
            raise ForbiddenError(
                f"this needs {_KEYS_FOR[role]} key; a {self.role} key is not enough"
            )

    def require_unlimited(self, reason: str) -> None:
        if self.patterns is not None:
            raise ForbiddenError(f"{reason}, so this needs a key without limits")

    def reaches(self, name: str) -> bool:
        return self.patterns is None or any(fnmatchcase(name, one) for one in self.patterns)

    def check(self, name: str) -> str:
        """Returns the name if the key covers it. A refusal does not tell whether it exists."""
        if self.patterns is not None and not self.reaches(name):
            raise ForbiddenError(f"this key is only for {', '.join(self.patterns)[:500]}")
        return name

    @property
    def only_experiment(self) -> str | None:
        """The experiment of a key that is limited to one."""
        match self.patterns:
            case (name,) if is_name(name):
                return name
        return None


ANYONE = Caller("anyone", "admin")  # every caller of a service that has no keys
ITSELF = Caller("propense", "admin")


def is_usable(key: str) -> bool:
    return bool(re.fullmatch(rf"[!-~]{{{LEAST_KEY_LENGTH},}}", key))


class Keyring:
    """The keys in force. They are found by digest, so the time taken says nothing of a key."""

    def __init__(self, callers: Mapping[str, Caller]) -> None:
        self.replace(callers)

    def replace(self, callers: Mapping[str, Caller]) -> None:
        self._callers = {blake2b(key.encode()).digest(): one for key, one in callers.items()}
        # If so, those who reach the service must not all be told of every experiment.
        self.has_limited_keys = any(
            one.patterns is not None or one.is_public for one in callers.values()
        )

    def holder(self, key: bytes) -> Caller | None:
        return self._callers.get(blake2b(key).digest())
