"""Checks of the log itself, which can rule out any verdict."""
