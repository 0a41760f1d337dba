"""From JSON fields to numbers, for serving, evaluation and training alike."""
