"""The model of the `auto` policy: a logistic regression on the few blocks that the data support.

`examples` keeps a bounded sample of the decisions. `candidates` lists the blocks that might
matter, `search` picks among them, and `regression` fits those. `fitted` is what a worker predicts
with, `findings` says it in the user's terms, and `model` decides when to fit.
"""
