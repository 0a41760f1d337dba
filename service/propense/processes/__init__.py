"""The processes behind `propense serve`, and the supervisor that keeps them running."""
