"""What the service is about: decisions, experiments, limits and errors. Typed, with no I/O."""
