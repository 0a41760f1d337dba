"""The first stage of a recommender: from a whole catalogue to a few candidates for one visit."""
