"""Bandit policies as pure functions from statistics to probabilities. No I/O, no clock."""

from propense_policies.rules.base import ArmStats, ContextualPolicy, CountingPolicy, Predictions
from propense_policies.rules.registry import POLICIES

__all__ = ["POLICIES", "ArmStats", "ContextualPolicy", "CountingPolicy", "Predictions"]
