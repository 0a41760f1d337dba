"""What /choose would draw from, for a request that is neither stored nor learned from."""

import numpy as np
from pydantic import BaseModel, Field

from propense.domain.messages import ChooseRequest
from propense.serving.people import People, Visitor
from propense.serving.shelf import Shelf
from propense.serving.snapshots import Snapshots
from propense.store.experiments.reading import read_experiment
from propense.store.redis.link import Link

_ARMS_LISTED = 20


class ArmChance(BaseModel):
    arm: str
    probability: float
    found_by: list[str] | None = Field(
        default=None,
        exclude_if=lambda found: found is None,
        description="On a catalogue: the retrievers that found it.",
    )


class SlotPreview(BaseModel):
    slot: str | None = Field(description="Null for a request without slots.")
    arms: list[ArmChance] = Field(description=f"The {_ARMS_LISTED} likeliest, from the highest.")


class Preview(BaseModel):
    version: int
    slots: list[SlotPreview]


async def preview(
    link: Link, snapshots: Snapshots, people: People, request: ChooseRequest
) -> Preview:
    """It is of the policy itself, so a holdout, sticky arms and shadow mode play no part."""
    stored = await read_experiment(link, request.experiment, to_decide=True)
    visitor = await people.recognise(request, stored) if request.unit else Visitor(request)
    chooser, slots = await snapshots.chooser(stored), []
    for marginal in (await chooser.distribution(visitor.request, visitor.doings)).marginals:
        arm_set, arms = marginal.arm_set, []
        for at in np.argsort(-marginal.probabilities, kind="stable")[:_ARMS_LISTED].tolist():
            arm = arm_set.arms[at]
            found_by = arm_set.found_by(arm) if isinstance(arm_set, Shelf) else None
            arms.append(
                ArmChance(arm=arm, probability=marginal.probabilities[at], found_by=found_by)
            )
        slots.append(SlotPreview(slot=marginal.slot, arms=arms))
    return Preview(version=stored.version, slots=slots)
