"""Models trained from a log: their networks, their file, and the odds that they serve."""
