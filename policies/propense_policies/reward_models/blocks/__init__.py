"""A logistic regression on the few blocks that the data support.

`candidates` lists the blocks that might matter, `search` picks among them, and `regression` fits
those. `model` is the result, and `findings` says it in the user's terms.
"""
