"""A linear model of reward on context and arm features, learned as the rows arrive."""
