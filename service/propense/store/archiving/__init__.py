"""Closed decisions, on their way to the log."""
