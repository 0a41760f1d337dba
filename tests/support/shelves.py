"""A small shop, in which each user buys from one category."""

from random import Random

from harness.processes import eventually

CATEGORIES = ["tea", "coffee", "cocoa", "juice", "wine", "beer"]


def products(each=100):
    return [
        {
            "id": f"{kind}-{n}",
            "features": {"category": kind, "price": n, "tags": [f"t{n % 3}", "all"]},
        }
        for n in range(each)
        for kind in CATEGORIES
    ]


def taste_of(user):
    return CATEGORIES[int(user.rpartition("-")[2]) % len(CATEGORIES)]


def past_purchases(prefix, users=240, each=6):
    """Pairs of a user and an item. The cheaper items are the more popular."""
    random = Random(0)
    return [
        (user, f"{taste_of(user)}-{int(60 * random.random() ** 2)}")
        for user in (f"{prefix}-{n}" for n in range(users))
        for _ in range(each)
    ]


def put_items(service, name, items):
    for start in range(0, len(items), 1_000):
        some = {"items": items[start : start + 1_000]}
        summary = service.http.post(f"/catalogues/{name}/items", json=some).raise_for_status()
    return summary.json()


def buy(service, name, pairs):
    """The event has the experiment's name."""
    events = [{"unit": user, "name": name, "item": item} for user, item in pairs]
    for start in range(0, len(events), 1_000):
        service.http.post(
            "/events", json={"events": events[start : start + 1_000]}
        ).raise_for_status()


def preview(service, name, **fields):
    """The first slot's likeliest items."""
    reply = service.http.post("/preview", json={"experiment": name, **fields}).raise_for_status()
    return reply.json()["slots"][0]["arms"]


def open_shop(service, name, **config):
    """Returns once the retrievers have learned from the past."""
    put_items(service, name, products())
    buy(service, name, past_purchases(name))
    service.put(
        name, **{"catalogue": name, "reward_events": {name: 1}, "exclude_after": [name]} | config
    )

    def has_learned():
        found = preview(service, name, unit=f"{name}-0")
        return any("neighbours" in one["found_by"] for one in found)

    eventually(lambda: all(has_learned() for _ in range(6)))


def arms_of(page):
    return [slot["arm"] for slot in page["slots"]]
