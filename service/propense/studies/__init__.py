"""Published comparisons of policies and of losses, run with our own code."""
