"""The holdout against the rest of the traffic, by units with all their visits."""
