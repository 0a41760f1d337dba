"""What a learner does every few seconds beside learning.

It samples the history, clears absent arms and units, settles automatic trials, completes the audit
trail, warns of a Redis that is nearly full, and has a private one rewrite its files after erasures.
"""

import logging
import math
import time

from propense.domain.errors import RequestError, StaleVersionError, UnknownExperimentError
from propense.experiments.service import ExperimentService
from propense.store.audit_trail import deliver_all
from propense.store.erasure.rewrites import Rewrites
from propense.store.erasure.units import ask_to_expire
from propense.store.experiments.history import STEPS, record_history
from propense.store.experiments.reading import clear_absent, clear_units, list_experiments
from propense.store.redis.link import Link
from propense.store.redis.memory import nearly_full

logger = logging.getLogger(__name__)

_MARGIN_S = 0.25  # by which Redis's clock may be behind
_WARNING_PAUSE_S = 60
_EXPIRY_PAUSE_S = 6 * 3600


class Chores:
    """With `expires`, it also has examples dropped once the retention period is over."""

    def __init__(self, link: Link, expires: bool, is_private: bool) -> None:
        self._link = link
        self._rewrites = Rewrites(link) if is_private else None
        self._due_at = self._warns_at = -math.inf
        self._expires_at = -math.inf if expires else math.inf

    async def do_what_is_due(self) -> None:
        if (now := time.monotonic()) < self._due_at:
            return
        link = self._link
        if self._rewrites:
            await self._rewrites.advance()
        await deliver_all(link)
        experiments = await list_experiments(link)
        names = [experiment.name for experiment in experiments]
        await record_history(link, names)
        await clear_absent(link, experiments)
        await clear_units(link, [one.name for one in experiments])
        for one in experiments:
            if one.config.challenger and one.config.challenger.automatic:
                await self._settle_trial(one.name)
        if now >= self._warns_at and (shares := await nearly_full(link, names)):
            percent = 100 * max(shares.values())
            logger.warning("Redis is %.0f%% full, and refuses new decisions as it fills", percent)
            self._warns_at = now + _WARNING_PAUSE_S
        if now >= self._expires_at:
            await ask_to_expire(link)
            self._expires_at = now + _EXPIRY_PAUSE_S
        # Just after the next step of the history begins, so that its samples are evenly spaced.
        step_s = min(STEPS)
        self._due_at = time.monotonic() + step_s - (time.time() - _MARGIN_S) % step_s

    async def _settle_trial(self, name: str) -> None:
        try:
            if step := await ExperimentService(self._link).settle_trial(name):
                logger.info("the trial of %s is over: %s", name, step)
        except (StaleVersionError, UnknownExperimentError):
            pass  # Someone else has just changed it.
        except RequestError as error:
            logger.warning("cannot settle the trial of %s: %s", name, error)
