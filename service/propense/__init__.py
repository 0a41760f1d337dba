"""Propense: a bandit decision service that logs true propensities."""
