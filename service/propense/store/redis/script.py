"""Redis commands, and Lua scripts as commands. Each script lies beside the code that calls it."""

import hashlib
import struct
from collections.abc import Iterator, Sequence
from importlib.resources import files
from string import Template
from typing import TypeVar

# ElastiCache Serverless refuses a command that has more.
MOST_ARGUMENTS = 3_999

T = TypeVar("T")
Argument = str | bytes | int | float
Command = tuple[Argument, ...]
# The keys and the arguments with which a script runs for one experiment.
Run = tuple[Sequence[str], Sequence[Argument]]

_SOURCES: dict[Argument, str] = {}


def lua(path: str) -> str:
    """The text of a Lua file, given its path under store/ without the ending."""
    return (files("propense.store") / f"{path}.lua").read_text("utf-8")


class Script:
    """A Lua file as a command. call.lua, common.lua and any `preludes` follow its first line."""

    def __init__(self, path: str, *preludes: str) -> None:
        shebang, body = lua(path).split("\n", 1)
        source = "\n".join(
            [shebang, lua("redis/call"), lua("redis/common"), *preludes, self._wrapped(body)]
        )
        self._sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
        _SOURCES[self._sha] = source

    def _wrapped(self, steps: str) -> str:
        return f"start()\n{steps}"

    def __call__(self, keys: Sequence[str], *arguments: Argument) -> Command:
        if 3 + len(keys) + len(arguments) > MOST_ARGUMENTS:
            arguments = "\0joined", b"".join(map(_with_length, arguments))
        return ("EVALSHA", self._sha, len(keys), *keys, *arguments)


class SharedScript(Script):
    """A script that runs for several experiments in one call, if they are on one server."""

    def _wrapped(self, steps: str) -> str:
        return Template(lua("redis/each_run")).substitute(steps=steps)

    def for_each(self, runs: Sequence[Run]) -> Command:
        """Its reply has an entry for each run: that run's reply, or its error as an exception."""
        keys: list[str] = []
        arguments: list[Argument] = []
        ends: list[int] = []
        for own_keys, own_arguments in runs:
            keys += own_keys
            arguments += own_arguments
            ends += len(keys), len(arguments)
        return self(keys, *arguments, struct.pack(f"<{len(ends)}I", *ends))


def with_source(command: Command) -> Command:
    """A script's command in the form that a server takes if it has yet to see the script."""
    return ("EVAL", _SOURCES[command[1]], *command[2:])


def _with_length(argument: Argument) -> bytes:
    text = argument if isinstance(argument, bytes) else str(argument).encode()
    return struct.pack("<I", len(text)) + text


def in_pieces(values: Sequence[T], size: int = 1_000) -> Iterator[Sequence[T]]:
    """The values in runs that are short enough for one command."""
    return (values[start : start + size] for start in range(0, len(values), size))
