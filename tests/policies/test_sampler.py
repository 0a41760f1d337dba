import numpy as np
import pytest

from propense_policies.sampler import Sampler, draw_each, with_floor


@pytest.mark.parametrize(
    ("probabilities", "floor", "expected"),
    [
        ([1, 0], 0, [1, 0]),
        ([0.9, 0.1], 0.1, [0.9, 0.1]),
        ([1, 0, 0, 0], 0.2, [0.85, 0.05, 0.05, 0.05]),
        ([0.98, 0.02], 0.1, [0.95, 0.05]),
        ([0.7, 0.3, 0], 1, [1 / 3] * 3),
        ([0.5, 0.5], 1, [0.5, 0.5]),
        ([1], 0.05, [1]),
    ],
)
def test_the_floor_mixes_in_just_enough(probabilities, floor, expected):
    assert with_floor(np.array(probabilities, dtype=float), floor) == pytest.approx(
        expected, abs=1e-15
    )


def test_no_arm_falls_under_the_floor_by_rounding():
    probabilities = np.random.default_rng(0).dirichlet([0.05] * 7, 1000)
    assert with_floor(probabilities, 0.05).min() >= 0.05 / 7


def test_each_arm_takes_exactly_its_share_of_the_unit_interval():
    sampler = Sampler(probabilities := with_floor(np.array([0.7, 0.0, 0.29, 0.01]), 0.1))
    draws = [sampler.draw(uniform) for uniform in np.arange(100_000) / 100_000]
    assert np.bincount(draws) / 100_000 == pytest.approx(probabilities, abs=1.1e-5)


@pytest.mark.parametrize("uniform", [0.0, 0.5, 1 - 2**-53])
def test_an_arm_of_probability_zero_is_never_drawn(uniform):
    assert Sampler(np.array([0, *[0.1] * 5, 0, *[0.1] * 5, 0])).draw(uniform) not in (0, 6, 12)


def test_drawing_many_at_once_follows_the_same_rule():
    probabilities = np.random.default_rng(0).dirichlet([0.3] * 5, 200)
    uniforms = np.random.default_rng(1).random(200)
    singly = [
        Sampler(row).draw(uniform) for row, uniform in zip(probabilities, uniforms, strict=True)
    ]
    assert draw_each(probabilities, np.random.default_rng(1)).tolist() == singly
