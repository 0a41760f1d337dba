"""Removing personal data from Redis."""
