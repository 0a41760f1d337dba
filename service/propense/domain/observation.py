"""What a verdict counts as one observation, which is whatever was drawn at random as a whole."""

from enum import Enum
from typing import Literal

Per = Literal["decision", "page", "unit"]

# A slot whose propensity is at least this had no other arm to get.
CERTAIN = 1 - 1e-9


class Observation(Enum):
    """The kinds of observation.

    - A decision has one arm and one reward.
    - A page's slots are filled by one policy together, and it earns their total.
    - A stay is a sticky unit's draw with all its repeats, of a decision or of a page.
    - A unit is held out or not for all its visits, and earns their total.
    """

    DECISION = "decision"
    PAGE = "page"
    STAY = "stay"
    UNIT = "unit"

    @classmethod
    def of(cls, *, slots: bool, sticky: bool, holdout: bool = False) -> "Observation":
        if holdout:
            return cls.UNIT
        return cls.STAY if sticky else cls.PAGE if slots else cls.DECISION

    @property
    def per(self) -> Per:
        """Its name in the API, where a stay counts as its unit."""
        if self is Observation.DECISION:
            return "decision"
        return "page" if self is Observation.PAGE else "unit"
