"""Moves closed decisions from Redis to the log."""
