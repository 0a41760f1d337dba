"""What the contextual policies have yet to learn from, and what they have learned."""
