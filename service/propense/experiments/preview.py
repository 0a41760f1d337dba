"""What /choose would draw from, for a request that is neither stored nor learned from."""

import numpy as np
from pydantic import BaseModel, Field

from propense.domain.messages import ChooseRequest
from propense.serving.chooser import Chooser
from propense.serving.snapshots import Snapshots
from propense.store.experiments.reading import read_experiment
from propense.store.redis.link import Link

_ARMS_LISTED = 20


class ArmChance(BaseModel):
    arm: str
    probability: float


class SlotPreview(BaseModel):
    slot: str | None = Field(description="Null for a request without slots.")
    arms: list[ArmChance] = Field(description=f"The {_ARMS_LISTED} likeliest, from the highest.")


class Preview(BaseModel):
    version: int
    slots: list[SlotPreview]


async def preview(link: Link, snapshots: Snapshots, request: ChooseRequest) -> Preview:
    """It is of the policy itself, so a holdout, sticky arms and shadow mode play no part."""
    stored = await read_experiment(link, request.experiment)
    policies, states = await snapshots.served(stored)
    chooser = Chooser(policies, policies.new_arm_sets(), states, "drawn")
    slots = []
    for marginal in (await chooser.distribution(request)).marginals:
        likeliest = np.argsort(-marginal.probabilities, kind="stable")[:_ARMS_LISTED].tolist()
        arms = [
            ArmChance(arm=marginal.arm_set.arms[at], probability=marginal.probabilities[at])
            for at in likeliest
        ]
        slots.append(SlotPreview(slot=marginal.slot, arms=arms))
    return Preview(version=stored.version, slots=slots)
