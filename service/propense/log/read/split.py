"""The fixed split that `--propensity` states, for a log that does not record its propensities."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Self, TypeAlias

from propense.domain.errors import LogError
from propense.log.values.ids import shortened

StatedSplit: TypeAlias = float | str | Mapping[str, float]

# Wide enough for 0.17 six times.
_SUM_TOLERANCE = 0.0201
_EXPECTED = (
    "expected each arm's share of an even split, such as 0.5, 50% or 1/3, or shares by arm, such "
    "as a=0.9,b=0.1. To name a column, pass --column propensity=NAME"
)


@dataclass(frozen=True)
class Split:
    """An even split among so many arms, or else a share for each arm that it names."""

    arm_count: int
    shares: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def parse(cls, stated: StatedSplit) -> Self:
        """Takes out any rounding, so that 0.33 is a third. Raises LogError."""
        if isinstance(stated, Mapping):
            return cls._by_arm([(str(arm), str(share)) for arm, share in stated.items()])
        if "=" in (text := str(stated)):
            parts = (part.rpartition("=") for part in text.split(",") if part.strip())
            return cls._by_arm([(arm.strip(), share) for arm, _, share in parts])
        count = round(1 / (share := _share(text)))
        if abs(count * share - 1) > _SUM_TOLERANCE:
            raise LogError(
                f"--propensity {text}: one number is every arm's share, and no count of such "
                "shares adds up to 1. For an uneven split, name the arms, as in a=0.9,b=0.1"
            )
        return cls(count)

    @classmethod
    def _by_arm(cls, pairs: list[tuple[str, str]]) -> Self:
        shares = {arm: _share(text) for arm, text in pairs}
        if "" in shares or len(shares) < len(pairs):
            raise LogError("--propensity: expected ARM=SHARE for each arm once, as in a=0.9,b=0.1")
        if abs((total := math.fsum(shares.values())) - 1) > _SUM_TOLERANCE:
            raise LogError(
                f"--propensity: the shares add up to {total:.4g}; give each arm's share of the "
                "traffic that is in the log, so that they add up to 1"
            )
        return cls(len(shares), {arm: share / total for arm, share in shares.items()})

    def name_for(self, arm: str) -> str | None:
        """The name under which the log's arm has a share. The log may have read 2.0 as 2."""
        if arm in self.shares:
            return arm
        return next((name for name in self.shares if shortened(name) == shortened(arm)), None)

    def share_of(self, arm: str) -> float:
        if not self.shares:
            return 1 / self.arm_count
        return self.shares.get(self.name_for(arm) or "", 0.0)

    def __str__(self) -> str:
        named = ",".join(f"{arm}={share:.4g}" for arm, share in self.shares.items())
        return f"--propensity {named or f'{1 / self.arm_count:.4g}'}"


def _share(text: str) -> float:
    number = text.strip()
    try:
        share = float(Fraction(number.removesuffix("%")) / (100 if number.endswith("%") else 1))
    except (ValueError, ArithmeticError):
        share = math.nan
    if not 1e-12 <= share <= 1:
        raise LogError(f"--propensity: found {text!r}; {_EXPECTED}")
    return share
