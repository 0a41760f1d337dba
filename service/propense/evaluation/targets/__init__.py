"""The policies to evaluate."""
