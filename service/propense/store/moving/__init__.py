"""Old open decisions: moving them out of Redis, and the little that stays of each."""
