"""Bandit policies as pure functions from statistics to probabilities. No I/O, no clock."""

from propense_policies.base import ArmStats, Policy
from propense_policies.registry import POLICIES
from propense_policies.sampler import Sampler

__all__ = ["POLICIES", "ArmStats", "Policy", "Sampler"]
