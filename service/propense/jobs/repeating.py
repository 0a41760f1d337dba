"""Repeats a job that runs beside a learner's models, which must go on whatever happens to it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from propense.domain.errors import StoreUnavailableError


async def repeat_until(
    stop: asyncio.Event,
    one_pass: Callable[[], Awaitable[object]],  # true if more is waiting
    logger: logging.Logger,
    *,
    task: str,
    meanwhile: str,
    pause_s: float,
    retry_s: float,
) -> None:
    while not stop.is_set():
        wait_s = pause_s
        try:
            if await one_pass():
                continue
        except StoreUnavailableError as error:
            logger.warning("cannot %s: %s", task, error)
        except Exception:
            logger.exception("cannot %s; %s", task, meanwhile)
            wait_s = retry_s
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), wait_s)
