"""The sums and findings behind the live verdicts."""
