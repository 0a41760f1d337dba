"""The part of `propense demo` about a catalogue, events and people."""

import time
from typing import TYPE_CHECKING, Any

from propense.simulation import tea_shop

if TYPE_CHECKING:
    from propense.client.blocking import Client

_NAME, _CATALOGUE, _SLOTS = "shelf", "teas", 5
_AT_ONCE, _PATIENCE_S = 50, 60
_CONFIG: dict[str, Any] = {
    "catalogue": _CATALOGUE,
    "reward_events": {"purchase": 1},
    "reward_aggregation": "sum",
    "reward_range": [0, 50],
    "exclude_after": ["purchase"],
    "reward_window_s": 3,
    "holdout": {"share": 0.2, "policy": {"type": "popular"}},
}


def open_shop(client: "Client") -> tea_shop.Customers:
    """Loads the catalogue and the past, so that the retrievers can learn meanwhile."""
    customers = tea_shop.Customers(seed=1)
    client.put_items(_CATALOGUE, tea_shop.ITEMS)
    client.send_events(customers.past_orders())
    client.put_experiment(_NAME, **_CONFIG)
    return customers


def show_shop(client: "Client", customers: tea_shop.Customers, url: str) -> None:
    print(
        f"\n5. A shop has loaded {len(tea_shop.ITEMS):,} teas and its past orders. It shows each "
        "customer a shelf,\n   and reports purchases by customer. A fifth see only the best "
        f"sellers.\n   Watch it at {url}/#/experiments/{_NAME}",
        flush=True,
    )
    for start in range(0, tea_shop.CUSTOMERS, _AT_ONCE):
        _serve_shelves(client, customers, range(start, start + _AT_ONCE))
    _show_a_login(client)
    give_up = time.monotonic() + _PATIENCE_S
    report = client.experiment(_NAME)
    while _closed(report) < _SLOTS * tea_shop.CUSTOMERS and time.monotonic() < give_up:
        time.sleep(0.5)
        report = client.experiment(_NAME)
    print(f"  {report['events']['purchase']['matched']:,} purchases were matched to a shelf.")
    if (holdout := report["holdout"]) and holdout["rest_mean"] is not None:
        gain = holdout["gain"]
        print(
            f"  A customer spends {holdout['rest_mean']:.2f}, or {holdout['holdout_mean']:.2f} "
            f"with the best sellers. The gain is {gain['low']:+.2f} to {gain['high']:+.2f}: "
            f"{holdout['words']['label']}."
        )


def _closed(report: dict[str, Any]) -> int:
    return int(report["holdout"]["rows"]) if report["holdout"] else 0


def _serve_shelves(client: "Client", customers: tea_shop.Customers, numbers: range) -> None:
    requests = ({"unit": tea_shop.customer(number)} for number in numbers)
    shelves, orders = client.choose_many(requests, experiment=_NAME, slots=_SLOTS), []
    for number, shelf in zip(numbers, shelves, strict=True):
        if isinstance(shelf, Exception):
            raise shelf
        bought = (slot.arm for slot in shelf.slots if customers.buys(number, slot.arm))
        orders += [tea_shop.purchase(number, item) for item in bought]
    client.send_events(orders)


def _show_a_login(client: "Client") -> None:
    def likeliest() -> str:
        [slot] = client.preview(_NAME, unit=visitor)["slots"]
        return ", ".join(one["arm"] for one in slot["arms"][:3])

    visitor, known = "new-phone", tea_shop.customer(3)
    print(f"  A stranger is offered {likeliest()}.")
    client.merge(known, visitor)
    print(f"  They log in as {known}, who buys {tea_shop.taste_of(3)}: {likeliest()}.", flush=True)
