"""Simulated apps whose visitors' true behaviour is known, with contexts as apps send them."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import expit


class Visit(NamedTuple):
    context: dict[str, Any]
    arms: dict[str, dict[str, Any]]  # each one's features
    rates: np.ndarray  # of a reward
    amount: float = 1.0  # that a reward would be; its mean is 1


App = Callable[[Generator], Iterator[Visit]]


def _named(arms: int) -> dict[str, dict[str, Any]]:
    return {f"variant-{number}": {} for number in range(arms)}


def _usual_fields(random: Generator, number: int) -> dict[str, Any]:
    """What any web app has, none of which says anything here."""
    return {
        "session": f"{random.integers(2**40):x}",
        "sent_at": 1_700_000_000_000 + 9_000 * number,
        "client": {
            "os": str(
                random.choice(["ios", "android", "windows", "mac"], p=[0.4, 0.4, 0.15, 0.05])
            ),
            "viewport": [int(random.integers(360, 1920)), int(random.integers(640, 1200))],
        },
        "campaign": f"c{random.zipf(1.3) % 1000}" if random.random() < 0.4 else None,
        "pages_seen": int(random.geometric(0.2)),
    }


def budgets(random: Generator) -> Iterator[Visit]:
    """Shoppers buy what costs about what they usually spend. The range changes weekly."""
    for week in count():
        prices = np.exp(random.uniform(1, 7, 16)).round(2)
        arms = {f"sku-{week}-{n}": {"price": price} for n, price in enumerate(prices.tolist())}
        for number in range(3_000):
            spend = float(np.exp(random.normal(4, 1.6)))
            context = _usual_fields(random, 3_000 * week + number) | {
                "usual_spend": round(spend, 2)
            }
            yield Visit(context, arms, 0.02 + 0.25 * np.exp(-(np.log(prices / spend) ** 2) / 2))


def tastes(random: Generator) -> Iterator[Visit]:
    """Listeners and songs have embeddings, and the songs change daily."""
    for day in count():
        songs = random.normal(size=(12, 24)).round(2)
        arms = {f"song-{day}-{n}": {"embedding": song} for n, song in enumerate(songs.tolist())}
        for number in range(1_000):
            taste = random.normal(size=24).round(2)
            context = _usual_fields(random, 1_000 * day + number) | {"taste": taste.tolist()}
            yield Visit(context, arms, expit(-2.5 + songs @ taste / 24**0.5))


def revenue(random: Generator) -> Iterator[Visit]:
    """Each loyalty tier has its best offer, and orders have a long tail."""
    for number in count():
        tier = int(random.choice(3, p=[0.6, 0.3, 0.1]))
        context = _usual_fields(random, number) | {
            "account": {"tier": ["new", "silver", "gold"][tier]}
        }
        rates = np.where(np.arange(3) == tier, 0.12, 0.06) * (1 + tier)
        yield Visit(context, _named(3), rates, float(random.lognormal(-0.5, 1)))


def small_effects(random: Generator) -> Iterator[Visit]:
    """Twenty answers of a survey each move each arm a little."""
    effects = random.normal(0, 0.2, (20, 3, 3))
    for number in count():
        answers = random.integers(3, size=20)
        survey = {f"q{place}": "abc"[answer] for place, answer in enumerate(answers)}
        rates = expit(-1.5 + effects[np.arange(20), answers].sum(axis=0))
        yield Visit(_usual_fields(random, number) | {"survey": survey}, _named(3), rates)


def rule(random: Generator) -> Iterator[Visit]:
    """One arm wins only for members who have a large cart and came by mail."""
    for number in count():
        member, by_mail, cart = random.random() < 0.6, random.random() < 0.6, random.gamma(2, 30)
        context = {"member": member, "source": "mail" if by_mail else "web", "cart": round(cart, 2)}
        rates = np.array([0.15, 0.45 if member and by_mail and cart > 45 else 0.08, 0.1])
        yield Visit(_usual_fields(random, number) | context, _named(3), rates)


def signed_out(random: Generator) -> Iterator[Visit]:
    """What matters is whether there is an age at all, and then whether it is high."""
    for number in count():
        age = int(random.integers(16, 80)) if random.random() < 0.6 else None
        best = 0 if age is None else 1 + (age > 62)
        context = _usual_fields(random, number) | {"profile": age and {"age": age}}
        yield Visit(context, _named(3), np.where(np.arange(3) == best, 0.3, 0.12))


def branches(random: Generator) -> Iterator[Visit]:
    """A shop's id is a number whose size means nothing, and some shops are far busier."""
    ids, rates = random.permutation(9_000)[:60] + 1_000, random.uniform(0.05, 0.35, (60, 3))
    shares = 1 / np.arange(3, 63)
    for number in count():
        shop = random.choice(60, p=shares / shares.sum())
        yield Visit(
            _usual_fields(random, number) | {"shop_id": int(ids[shop])}, _named(3), rates[shop]
        )


def baskets(random: Generator) -> Iterator[Visit]:
    """A few of a hundred tags in the basket each call for an offer."""
    pulls = np.zeros((100, 5))
    pulls[random.choice(20, 8, replace=False), np.arange(8) % 5] = 1.8
    for number in count():
        tags = np.unique(random.zipf(1.2, random.integers(1, 7)) % 100)
        context = _usual_fields(random, number) | {"basket": [f"aisle-{tag}" for tag in tags]}
        yield Visit(context, _named(5), expit(-2.5 + pulls[tags].sum(axis=0)))


def many_headlines(random: Generator) -> Iterator[Visit]:
    """Twenty headlines, and nothing about the visitor matters."""
    rates = random.beta(4, 50, 20)
    for number in count():
        yield Visit(_usual_fields(random, number), _named(20), rates)


# Each app, and the visits that a learner is given to earn from it.
APPS: dict[str, tuple[App, int]] = {
    app.__name__: (app, visits)
    for app, visits in (
        (budgets, 12_000),
        (tastes, 8_000),
        (revenue, 20_000),
        (small_effects, 15_000),
        (rule, 15_000),
        (signed_out, 8_000),
        (branches, 12_000),
        (baskets, 12_000),
        (many_headlines, 15_000),
    )
}
