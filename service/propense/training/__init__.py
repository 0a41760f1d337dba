"""Learning a policy from a log. All but `examples` and `settings` needs the `learn` extra."""
