"""Names of experiments and models, kept plain as they become Redis keys, folders and labels."""

import re

from propense.domain import limits
from propense.domain.errors import RequestError

NAME_PATTERN = rf"[A-Za-z0-9][A-Za-z0-9_.-]{{0,{limits.NAME_LENGTH - 1}}}"


NAME_RULE = (
    f"use 1 to {limits.NAME_LENGTH} letters, digits, '_', '.' or '-', "
    "starting with a letter or a digit"
)

is_name = re.compile(NAME_PATTERN).fullmatch


def check_name(name: str) -> str:
    if not is_name(name):
        raise RequestError(f"name: {NAME_RULE}")
    return name
