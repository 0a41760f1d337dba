"""Migrations from earlier formats of the state."""
