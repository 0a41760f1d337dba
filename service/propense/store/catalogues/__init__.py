"""Catalogues: their items, the changes by which processes copy them, and the retrievers' models."""
