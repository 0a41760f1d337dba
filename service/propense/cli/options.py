"""Options that several commands share."""

import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from propense.domain.errors import SetupError, explaining
from propense.domain.units import Pseudonyms

LogPaths = Annotated[list[str], Argument(metavar="PATH...", help="Files, folders or globs.")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="FIELD=NAME", help="The log's name for a field, such as arm=item_id."),
]
ContextColumns = Annotated[
    list[str] | None,
    Option(metavar="NAME,...", help="Columns to add to the context; patterns such as user_* work."),
]
Propensity = Annotated[
    str | None,
    Option(
        metavar="P|ARM=P,...",
        help="A fixed split that the log does not record, such as 0.5 or a=0.9,b=0.1.",
    ),
]
DistinctArms = Annotated[
    bool, Option("--distinct-arms", help="Take ids such as bold and BOLD for different arms.")
]
Experiment = Annotated[str | None, Option(metavar="NAME", help="Only this experiment's rows.")]
Since = Annotated[str | None, Option(metavar="TIME", help="Inclusive; UTC unless it has a zone.")]
Until = Annotated[str | None, Option(metavar="TIME", help="Exclusive.")]
RewardRange = Annotated[
    str | None, Option(metavar="LOW,HIGH", help="The rewards that were possible.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write a self-contained report.")]
PseudonymSecret = Annotated[
    str | None,
    Option(
        envvar="PROPENSE_PSEUDONYM_SECRET",
        metavar="SECRET",
        help="Units are stored as their HMAC under this secret.",
    ),
]
OldSecrets = Annotated[
    list[str] | None,
    Option(
        envvar="PROPENSE_OLD_PSEUDONYM_SECRETS",
        metavar="SECRET",
        help="An earlier secret, under which erasure must still look. Repeatable.",
    ),
]
ForgetSecret = Annotated[
    list[str] | None,
    Option(
        envvar="PROPENSE_FORGET_SECRET",
        metavar="FINGERPRINT",
        help="Stop asking for a secret that is lost, or whose data is gone.",
    ),
]


def pseudonyms_of(
    secret: str | None, old: list[str] | None, forget: list[str] | None
) -> Pseudonyms:
    return Pseudonyms(secret, old or (), comma_separated(forget))


def column_names(options: list[str] | None) -> dict[str, str]:
    names = {}
    for option in options or ():
        field, equals, name = option.partition("=")
        if not equals or field in names:
            raise SetupError(f"--column {option}: expected FIELD=NAME, with each field once")
        names[field] = name
    return names


def comma_separated(options: list[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def numbers(option: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise SetupError(f"{option} {text}: expected numbers with commas between them") from None


def number_pair(option: str, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    match numbers(option, text):
        case [low, high]:
            return low, high
        case _:
            raise SetupError(f"{option} {text}: expected LOW,HIGH, such as 0,100")


def check_output(option: str, path: Path | None) -> None:
    """Refuses a path that cannot be written, before the long work rather than after it."""
    if path and (path.is_dir() or not os.access(path.parent, os.W_OK)):
        raise SetupError(f"{option} {path}: expected a file in a folder that you can write to")


def write_output(option: str, path: Path, content: bytes) -> None:
    with explaining(f"{option} {path}: cannot write it"):
        path.write_bytes(content)


def size_in_bytes(option: str, text: str) -> int:
    """A size as Redis, Docker or Kubernetes spell it. Each unit is 1,024 of the one before."""
    if not (size := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", text.strip().lower())):
        raise SetupError(f"{option} {text}: expected a size, such as 512mb or 4gb")
    return round(float(size[1]) * (1 << 10 * " kmgt".index(size[2] or " ")))
