"""An experiment's side of events: what it remembers of them, and crediting them once."""
