"""The policy that serves a model from `propense train`. Its agent is in trained/agent.py."""

from typing import Literal

from pydantic import Field

from propense_policies.rules.base import Policy
from propense_policies.trained.shortlists import SETS


class ModelPolicy(Policy):
    """A trained model, uploaded with PUT /models/{name}."""

    type: Literal["model"] = "model"
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    stages: int = Field(default=2, ge=1, le=2, description="1 leaves out the model's ranker.")
    sets: int = Field(default=SETS, ge=1, le=64, description="Candidate sets for each decision.")
