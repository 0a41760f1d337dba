"""The decision log: its format, its writer, and readers for it and for other logs."""
