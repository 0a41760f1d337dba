"""Plays the serving policies against arms whose rewards are known. See docs/simulation.md."""
