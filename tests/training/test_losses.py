import itertools
import json
import math
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax, softmax

from propense.studies.two_stage.task import examples_of
from propense.training.descent import descend, initial_weights
from propense.training.generator import fit_generator_by, served_value
from propense.training.losses import LOSSES, LoggedRows, draw_sets, first_occurrences
from propense.training.settings import Loss, TrainingSettings
from propense_policies.visits import Item
from tests.support.logs import PUBLIC_DATA, needs_public_data


def loss_and_gradient(logits, logged, **settings):
    chosen = TrainingSettings(**settings)

    def loss(logits, logged):
        return LOSSES[chosen.loss](jax.nn.log_softmax(logits), logged, chosen)

    # One compiled function costs far less than one for each operation.
    value, gradient = jax.jit(jax.value_and_grad(loss))(logits, logged)
    return float(value), np.asarray(gradient)


draw = jax.jit(draw_sets, static_argnums=(3, 4))


@jax.jit
def with_sets(logged, sets, ranker_logits):
    """`ranker_logits` is (rows, items)."""
    members = jnp.take_along_axis(jnp.asarray(ranker_logits)[:, None, :], sets, axis=2)
    return logged._replace(sets=sets, ranker_logits=members)


@needs_public_data("recsys")
@pytest.mark.parametrize(
    ("output", "settings"),
    [
        ("cross_entropy", {"loss": Loss.CE}),
        ("1ips", {"loss": Loss.IPS}),
        ("2ips_alpha_0", {"alpha": 0}),
        ("2ips_alpha_0.001", {"alpha": 0.001}),
        ("2ips_alpha_1", {"alpha": 1}),
    ],
)
def test_agrees_with_the_published_code(output, settings):
    reference = json.loads((PUBLIC_DATA / "recsys" / "two_stage_reference.json").read_text())
    with jax.enable_x64():
        given = {name: jnp.asarray(values) for name, values in reference["inputs"].items()}
        item, drawn = given["actions"], given["sampled_sets"]
        sets = jnp.concatenate(
            [jnp.broadcast_to(item[:, None, None], (*drawn.shape[:2], 1)), drawn], 2
        )
        logged = with_sets(
            LoggedRows(item, given["propensities"], 1.0), sets, given["ranker_logits"]
        )
        value, gradient = loss_and_gradient(given["logits"], logged, normalise=True, **settings)
    assert value == pytest.approx(reference["outputs"][output]["loss"], abs=1e-9)
    assert gradient == pytest.approx(
        np.array(reference["outputs"][output]["grad_logits"]), abs=1e-9
    )


@pytest.mark.parametrize(
    ("settings", "factor"),
    [
        ({"loss": Loss.CE}, 1),
        ({"loss": Loss.IPS, "clip": None}, 20),
        ({"loss": Loss.IPS}, 10),
        ({"loss": Loss.IPS, "normalise": True}, 1),
        ({"loss": Loss.TOPK_IPS, "clip": None, "set_size": 3}, 20 * 3 * 0.8**2),
    ],
)
def test_weights_are_constants_under_the_gradient(settings, factor):
    logged = LoggedRows(jnp.array([0]), jnp.array([0.01]), jnp.array([0.5]))
    value, gradient = loss_and_gradient(np.log([[0.2, 0.8]]), logged, **settings)
    assert value == pytest.approx(-factor * 0.5 * np.log(0.2), rel=1e-5)
    assert gradient[0] == pytest.approx(factor * 0.5 * np.array([-0.8, 0.8]), rel=1e-5)


@partial(jax.jit, static_argnums=3)
def two_stage_value(logits, ranker_logits, rewards, size):
    """By enumerating every sequence of `size` draws."""
    draws = jnp.array(list(itertools.product(range(len(logits)), repeat=size)))
    chosen = jax.nn.softmax(jnp.asarray(ranker_logits)[draws], where=first_occurrences(draws))
    earned = (chosen * jnp.asarray(rewards)[draws]).sum(axis=1)
    return jax.nn.softmax(logits)[draws].prod(axis=1) @ earned


@pytest.mark.parametrize("items", [12, 48])
def test_the_sampled_gradient_follows_the_exact_one(items):
    """They differ through repeats, so by no more than the chance that a set has one."""
    random, size, sets = np.random.default_rng(0), 3, 20_000
    logits, ranker_logits = random.normal(0, [[0.5], [1.5]], (2, items))
    rewards = random.random(items)
    gradient = jax.jit(jax.grad(two_stage_value), static_argnums=3)
    exact = np.asarray(gradient(logits, ranker_logits, rewards, size))

    # One row for each item is a uniform log without noise.
    rows, item = np.tile(logits, (items, 1)), np.arange(items)
    drawn = draw(jax.random.key(0), log_softmax(rows, axis=1), item, sets, size)
    logged = LoggedRows(item, np.full(items, 1 / items), rewards)
    logged = with_sets(logged, drawn, np.tile(ranker_logits, (items, 1)))
    # The loss takes the logged item as the first of `size` draws, and it could have been any.
    sampled = -size * loss_and_gradient(rows, logged, alpha=1, clip=None)[1].sum(axis=0)

    repeat_chance = 3 * float((softmax(logits) ** 2).sum())
    assert np.linalg.norm(sampled - exact) < 1.5 * repeat_chance * np.linalg.norm(exact)
    one_stage = np.asarray(jax.jit(jax.grad(lambda x: jax.nn.softmax(x) @ rewards))(logits))
    assert cosine(sampled, exact) > 0.97 > cosine(one_stage, exact)


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_knowing_the_ranker_beats_ips_which_beats_imitation():
    """The generator cannot tell two kinds of visitor apart, and the ranker can. Item 0 is best on
    average, but the ranker buries it for those who like it and pushes it on the others. Items 1
    and 2 each suit one kind. Item 3 is poor, and is what the log mostly shows."""
    rates = np.array([[1.0, 0.9, 0.0, 0.3, 0.1], [0.2, 0.0, 0.9, 0.3, 0.1]])
    ranker = np.array([[-4.0, 3, -3, 1, 0], [5, -3, 3, 1, 0]])
    logging, size = np.array([0.05, 0.05, 0.05, 0.8, 0.05]), 4
    random = np.random.default_rng(0)
    kind, item = random.integers(2, size=4000), random.choice(5, 4000, p=logging)
    reward = random.random(4000) < rates[kind, item]
    logged = LoggedRows(*map(jnp.asarray, (item, logging[item], reward * 1.0)))

    def true_value(loss):
        settings, optimiser = TrainingSettings(loss=loss, alpha=1, clip=None), optax.adam(0.1)

        def step(carry, key):
            def objective(logits):
                log_p = jnp.tile(jax.nn.log_softmax(logits), (len(item), 1))
                sets = draw_sets(key, log_p, logged.item, 2, size)
                return LOSSES[loss](log_p, with_sets(logged, sets, ranker[kind]), settings)

            updates, state = optimiser.update(jax.grad(objective)(carry[0]), carry[1])
            return (carry[0] + updates, state), None

        start = jnp.zeros(5), optimiser.init(jnp.zeros(5))
        (logits, _), _ = jax.lax.scan(step, start, jax.random.split(jax.random.key(0), 200))
        return np.mean(
            [two_stage_value(logits, *one, size) for one in zip(ranker, rates, strict=True)]
        )

    ce, ips, two_stage = map(true_value, (Loss.CE, Loss.IPS, Loss.TWO_STAGE_IPS))
    assert ce + 0.1 < ips < two_stage - 0.1


@pytest.mark.parametrize("temperature", [0.5, 1.0, math.e])
def test_sets_are_drawn_at_the_temperature_and_only_from_eligible_items(temperature):
    logits = np.array([[2.0, -1e9, 0.0, -1.0]])
    log_p = log_softmax(logits, axis=1)
    sets = np.asarray(draw(jax.random.key(0), log_p, np.array([3]), 10_000, 3, temperature))
    assert (sets[..., 0] == 3).all()
    shares = np.bincount(sets[..., 1:].ravel()) / 20_000
    assert shares == pytest.approx(softmax(logits[0] / temperature), abs=0.01)
    assert shares[1] == 0


SMALL = TrainingSettings(width=2, hidden=2, set_size=2, sets=1, epochs=1, least_steps=1)


def uniform_log(rewards, rows):
    item = np.arange(rows) % len(rewards)
    items = [Item(str(n), {}) for n in range(len(rewards))]
    log = examples_of([{"user": "a"}], items, (np.zeros(rows, int), item, np.array(rewards)[item]))
    return replace(log, propensity=np.full(rows, 1 / len(rewards)))


def biases_only(shapes, biases):
    zeros = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    return {**zeros, "id_bias": np.array([0, *biases], np.float32)}


def test_validation_estimates_the_served_value_whatever_the_temperature():
    rewards, logits, ranked = [1.0, 0.0, 0.0], np.array([-1.0, 2.0, 0.0]), [2.0, 0.0, 1.0]
    log = uniform_log(rewards, 30_000)
    sizes = log.sizes(2, 2)
    score = served_value(log, biases_only(sizes.ranker_shapes(), ranked), SMALL)
    served, tempered = (
        float(two_stage_value(logits / t, np.array(ranked), np.array(rewards), 2))
        for t in (1, SMALL.temperature)
    )
    assert score(biases_only(sizes.generator_shapes(), logits)) == pytest.approx(served, abs=0.005)
    assert tempered > served + 0.1


def test_training_draws_its_sets_at_temperature_e(monkeypatch):
    def spy(key, log_p, item, count, size, temperature=1.0):
        raise LookupError(temperature)

    monkeypatch.setattr("propense.training.generator.draw_sets", spy)
    log = uniform_log([1.0, 0.0], 2)
    ranker = initial_weights(log.sizes(2, 2).ranker_shapes(), 0)
    with pytest.raises(LookupError) as drawn_at:
        fit_generator_by(lambda _: 0, log, ranker, SMALL, lambda _: None)
    assert drawn_at.value.args == (math.e,)


def test_weight_decay_goes_through_adagrad_and_an_epoch_can_be_one_pass():
    def flat(weights, batch, key):
        return 0 * weights["w"].sum()

    settings, steps = replace(SMALL, weight_decay=0.1, batch_size=2), []
    start = {"w": np.ones(1, np.float32)}
    fitted = descend(start, flat, uniform_log([1.0], 4), None, settings, steps.append)
    assert (steps, fitted.epoch) == ([0.5, 1], 1)
    assert fitted.weights["w"] == pytest.approx(0.95 - 0.05 * 0.95 / math.hypot(1, 0.95))
