"""Choosing and rewarding, apart from HTTP."""
