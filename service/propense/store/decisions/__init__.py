"""Open decisions and their outcomes."""
