"""Bandit policies as pure functions from statistics to probabilities. No I/O, no clock."""

from propense_policies.reward_models.base import Predictions
from propense_policies.rules.base import ContextualPolicy, CountingPolicy
from propense_policies.rules.registry import POLICIES
from propense_policies.state.counts import ArmStats

__all__ = ["POLICIES", "ArmStats", "ContextualPolicy", "CountingPolicy", "Predictions"]
