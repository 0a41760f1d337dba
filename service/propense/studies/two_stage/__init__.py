"""The experiments of Ma et al., "Off-policy Learning in Two-stage Recommender Systems", 2020."""
