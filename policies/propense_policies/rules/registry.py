"""The list of policies. One that is named here is served, simulated, evaluated and tested."""

from typing import Annotated, get_args

from pydantic import Field

from propense_policies.rules.auto import Auto
from propense_policies.rules.base import LearningPolicy
from propense_policies.rules.epsilon_greedy import EpsilonGreedy
from propense_policies.rules.fixed import Fixed
from propense_policies.rules.gaussian_thompson import GaussianThompson
from propense_policies.rules.lints import LinTs
from propense_policies.rules.linucb import LinUcb
from propense_policies.rules.model_policy import ModelPolicy
from propense_policies.rules.popular import Popular
from propense_policies.rules.scores import Scores
from propense_policies.rules.softmax import Softmax
from propense_policies.rules.squarecb import SquareCb
from propense_policies.rules.thompson import Thompson
from propense_policies.rules.ucb import Ucb
from propense_policies.rules.uniform import Uniform

_Registered = (
    Uniform
    | EpsilonGreedy
    | Softmax
    | Ucb
    | Thompson
    | GaussianThompson
    | LinUcb
    | LinTs
    | SquareCb
    | Auto
    | Scores
    | Fixed
    | Popular
)

# A trained model is served like the others, but it is a file and learns nothing.
AnyPolicy = Annotated[_Registered | ModelPolicy, Field(discriminator="type")]

POLICIES: dict[str, type[LearningPolicy]] = {
    policy.model_fields["type"].default: policy for policy in get_args(_Registered)
}
