"""Teaches a policy's state in process."""

import numpy as np

from propense_policies.visits import Feedback


def teach(model, rows, at_once=50):
    """Each row is (context, item, reward)."""
    for start in range(0, len(rows), at_once):
        contexts, items, rewards = zip(*rows[start : start + at_once], strict=True)
        each, rewards = np.arange(len(contexts)), np.array(rewards, dtype=float)
        model.learn(Feedback(contexts, each, items, each, np.ones(len(each)), rewards, rewards**2))
    return model
