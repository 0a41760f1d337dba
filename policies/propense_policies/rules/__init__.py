"""The policies: a file for each rule that turns what was learned into probabilities."""
