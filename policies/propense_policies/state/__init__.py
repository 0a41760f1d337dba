"""What policies learn, and how they forget it."""
