"""The registered policies, by what tests can expect of them."""

from propense_policies import POLICIES
from propense_policies.state.offered import Offered

LEARNING = sorted(
    name for name, kind in POLICIES.items() if name != "uniform" and kind.state_type is not Offered
)
# `scores` needs a score for each arm, and has tests of its own.
FOR_ANY_ARMS = [name for name in POLICIES if name != "popular"]  # which needs a catalogue
UNSCORED = [name for name in FOR_ANY_ARMS if name != "scores"]
