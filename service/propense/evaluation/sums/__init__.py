"""What is summed for each candidate. The sums of two stretches of log add up."""
