"""The steps of an evaluation: survey a log, stream its blocks, score them, and conclude."""
