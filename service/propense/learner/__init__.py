"""Teaches the linear models, samples the charts' history, and clears arms that are long gone."""
