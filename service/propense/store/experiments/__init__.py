"""Experiments' configurations, their arms' counts, and their history."""
