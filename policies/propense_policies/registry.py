"""A policy listed here is served, and is covered by the shared policy tests."""

from typing import Annotated, get_args

from pydantic import Field

from propense_policies.base import Policy
from propense_policies.epsilon_greedy import EpsilonGreedy
from propense_policies.softmax import Softmax
from propense_policies.thompson import Thompson
from propense_policies.ucb import Ucb
from propense_policies.uniform import Uniform

_Registered = Uniform | EpsilonGreedy | Softmax | Ucb | Thompson

AnyPolicy = Annotated[_Registered, Field(discriminator="type")]

POLICIES: dict[str, type[Policy]] = {
    policy.model_fields["type"].default: policy for policy in get_args(_Registered)
}
