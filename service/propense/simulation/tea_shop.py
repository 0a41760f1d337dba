"""The made-up shop of `propense demo`, whose customers each buy one kind of tea."""

from collections.abc import Iterator
from random import Random
from typing import Any

_KINDS = "green", "black", "white", "oolong", "herbal", "chai", "rooibos", "matcha"
_OF_EACH_KIND, _PAST_ORDERS = 250, 5
_OWN_KIND_RATE, _OTHER_RATE = 0.15, 0.005
_DAY_S = 86_400

CUSTOMERS = 1_500
PRICES = {f"{kind}-{n}": 4.0 + (n + 4) % 9 for kind in _KINDS for n in range(_OF_EACH_KIND)}
ITEMS = [
    {
        "id": id,
        "features": {"title": f"{kind.title()} tea no. {number}", "kind": kind, "price": price},
    }
    for id, price in PRICES.items()
    for kind, number in [id.split("-")]
]


def customer(number: int) -> str:
    return f"customer-{number}"


def taste_of(number: int) -> str:
    return _KINDS[number % len(_KINDS)]


def purchase(number: int, item: str) -> dict[str, Any]:
    return {"unit": customer(number), "name": "purchase", "item": item, "value": PRICES[item]}


class Customers:
    """What the customers have bought, and what they do at a shelf."""

    def __init__(self, seed: int) -> None:
        self._random = Random(seed)

    def past_orders(self) -> Iterator[dict[str, Any]]:
        """Events of the last month, in which the first teas of each kind are the most popular."""
        for number in range(CUSTOMERS):
            for _ in range(_PAST_ORDERS):
                item = f"{taste_of(number)}-{int(_OF_EACH_KIND * self._random.random() ** 3)}"
                yield purchase(number, item) | {"age_s": self._random.uniform(1, 30) * _DAY_S}

    def buys(self, number: int, item: str) -> bool:
        is_own = item.startswith(taste_of(number))
        return self._random.random() < (_OWN_KIND_RATE if is_own else _OTHER_RATE)
