"""Trained models, as they were uploaded."""
