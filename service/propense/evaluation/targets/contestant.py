"""The champion or the challenger of a trial, as it was served."""

from dataclasses import dataclass, replace

import numpy as np

from propense.domain.decision import SIDES
from propense.domain.observation import CERTAIN
from propense.evaluation.pipeline.block import Block
from propense.evaluation.targets.base import Target, TargetChoice


@dataclass(frozen=True)
class ContestantTarget(Target):
    """Weighs each page as a whole, by the rule of `challenger_weight` in domain/stays.py.

    So a slot's arm answers for what it takes from the other slots.
    """

    role: str

    @property
    def columns(self) -> tuple[str, str]:
        return f"{self.role}_propensity", "challenger_share"

    def choose(self, block: Block) -> TargetChoice:
        chosen, share = (block.probability_columns[name] for name in self.columns)
        share = share if self.role == "challenger" else 1 - share
        max_weight = 1 / least if (least := float(share.min())) > 1e-9 else None
        choice = TargetChoice(chosen, max_weight=max_weight, share=share)
        if (starts := block.starts) is None:
            return choice
        sides = np.zeros(len(starts)) if block.drawn_by is None else block.drawn_by[starts]
        by_side = (sides == SIDES.index(self.role)) / np.maximum(share[starts], 1e-300)
        by_arm = np.multiply.reduceat(chosen / block.propensity, starts)
        arm_tells_page = block.by_decision((block.propensity < CERTAIN).astype(np.float64)) <= 1
        slots = np.diff(starts, append=len(block))
        of_page = np.where(arm_tells_page, by_arm, by_side).repeat(slots) * block.propensity
        is_known = (arm_tells_page | (sides > 0)).repeat(slots)
        whole = np.where(is_known, of_page, chosen)
        return replace(choice, chosen=whole, by_slot=chosen, weighs_pages=bool(is_known.all()))
