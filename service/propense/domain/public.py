"""What a public key may ask for. Anyone can read it, so it has no say in arms or values."""

from propense.domain.errors import ForbiddenError
from propense.domain.messages import ChooseRequest, RewardRequest

# A value whose id begins with this is taken once for each slot and metric; see rewarding.lua.
PUBLIC_ID = "public~"


def check_choice(request: ChooseRequest) -> None:
    steering: dict[str, object] = {"arms": request.arms is not None, "exclude": request.exclude}
    for at, slot in enumerate(request.listed_slots):
        steering |= {f"slots.{at}.exclude": slot.exclude, f"slots.{at}.pin": slot.pin}
    for field in filter(steering.get, steering):
        raise ForbiddenError(
            f"{field}: a public key may not bring, exclude or pin arms; choose on your server"
        )


def refusal_of_value(field: str) -> ForbiddenError:
    return ForbiddenError(f"{field}: a public key may not state a value; send it from your server")


def counting_once(request: RewardRequest) -> RewardRequest:
    """The reward with an id in place of its own, so that repeats cannot add up to a value."""
    if request.reward != 1:
        raise refusal_of_value("reward")
    return request.model_copy(update={"reward_id": PUBLIC_ID})
