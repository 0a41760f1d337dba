"""Models trained from a log: their networks, their file, and the probabilities that they serve."""
