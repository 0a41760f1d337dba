"""Fault drills: a ledger of all that was acknowledged, held against the state and the log."""
