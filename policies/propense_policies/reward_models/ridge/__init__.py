"""A ridge regression for each arm on the context, and one that all arms share on their features."""
