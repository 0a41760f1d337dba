"""The public import path of the errors, which domain/errors.py defines."""

from propense.domain.errors import *  # noqa: F403
