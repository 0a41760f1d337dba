"""Writing Propense's own log, and deleting from it."""
