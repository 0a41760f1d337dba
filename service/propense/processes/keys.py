"""A service's keys: those given as flags, and those in a file that may change while it runs."""

import asyncio
import logging
import tomllib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, ValidationError, model_validator

from propense.domain.callers import KEY_ADVICE, Allowance, Caller, Keyring, Role, is_usable
from propense.domain.errors import SetupError
from propense.domain.validation import Name, Strict, describe

logger = logging.getLogger(__name__)

_CHECK_SPACING_S = 0.3

_Pattern = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.*?\[\]!-]{1,128}$")]


class _Key(Strict):
    """A [keys.NAME] table of the keys file."""

    key: str
    role: Role
    experiments: list[_Pattern] | None = Field(default=None, min_length=1)
    per_minute: int = Field(default=Allowance().per_minute, ge=1, le=10**9)
    per_day: int = Field(default=Allowance().per_day, ge=1, le=10**12)

    @model_validator(mode="after")
    def _only_public_keys_have_rates(self) -> Self:
        if self.role != "public" and self.model_fields_set & set(Allowance._fields):
            raise ValueError("only a public key takes per_minute and per_day")
        return self


class _File(Strict):
    keys: dict[Name, _Key] = Field(min_length=1)


@dataclass(frozen=True)
class KeySources:
    """Where a service's keys come from."""

    by_role: dict[Role, list[str]] = field(repr=False)  # from --admin-keys and the like
    file: str | None

    def __bool__(self) -> bool:
        return bool(any(self.by_role.values()) or self.file)

    def from_flags(self) -> dict[str, Caller]:
        callers: dict[str, Caller] = {}
        for role, listed in self.by_role.items():
            if not all(map(is_usable, listed)):
                raise SetupError(KEY_ADVICE)
            for other in filter(None, map(callers.get, listed)):
                raise SetupError(
                    f"a key is in both {other.name} and --{role}-keys; give each role its own"
                )
            callers |= dict.fromkeys(listed, Caller(f"--{role}-keys", role))
        return callers

    def read(self) -> dict[str, Caller]:
        """Each key's holder. No message of the SetupError has a key in it."""
        callers = self.from_flags()
        for name, one in _read_file(self.file).items() if self.file else ():
            if not is_usable(one.key):
                raise SetupError(f"{self.file}: [keys.{name}] {KEY_ADVICE}")
            if other := callers.get(one.key):
                raise SetupError(f"{self.file}: [keys.{name}] has the same key as {other.name}")
            patterns = None if one.experiments is None else tuple(one.experiments)
            callers[one.key] = Caller(
                name, one.role, patterns, Allowance(one.per_minute, one.per_day)
            )
        return callers


def _read_file(path: str) -> dict[str, _Key]:
    try:
        return _parse(Path(path).read_text("utf-8-sig"))
    except ValidationError as error:
        expected = "expected a [keys.NAME] table for each key, with `key` and `role`"
        raise SetupError(f"{path}: {describe(error)}; {expected}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise SetupError(f"{path}: cannot be read as UTF-8 TOML: {error}") from None


@lru_cache(maxsize=1)
def _parse(text: str) -> dict[str, _Key]:
    return _File.model_validate(tomllib.loads(text)).keys


class KeysInForce:
    """A worker's keyring. While the file is faulty, the keys that it last had stand."""

    def __init__(self, sources: KeySources) -> None:
        self._sources = sources
        self.keyring = Keyring(sources.from_flags())
        # If even the first read fails, the file's keys may be limited ones.
        self.keyring.has_limited_keys |= bool(sources.file)
        self._last: object = None
        self._apply(self._read())

    async def follow_file(self) -> None:
        earlier = None
        while self._sources.file:
            await asyncio.sleep(_CHECK_SPACING_S)
            # A file that is half written could give a key without its limits, so read it twice.
            if (found := await asyncio.to_thread(self._read)) == earlier:
                self._apply(found)
            earlier = found

    def _read(self) -> dict[str, Caller] | str:
        try:
            return self._sources.read()
        except SetupError as error:
            return str(error)

    def _apply(self, found: dict[str, Caller] | str) -> None:
        if found == self._last:
            return
        if isinstance(found, str):
            logger.error("the keys stay as they were: %s", found)
        else:
            self.keyring.replace(found)
            if self._last is not None:
                logger.info("the keys file has changed; %d keys are in force", len(found))
        self._last = found
