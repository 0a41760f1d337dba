"""From a candidate's sums to its estimates, its intervals and its verdict."""
