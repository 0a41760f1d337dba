"""The background jobs: the archiver and the learner."""
