"""Teaches the linear models, and clears arms that are long gone."""
