"""The betting bound, on estimates whose true mean is known."""

import numpy as np
import pytest

from offline_eval.analysis.betting import lower_bound


@pytest.mark.parametrize(("number", "within"), [(8, 2.2), (30, 1.3)])
def test_a_few_estimates_that_agree_show_one_in_a_million(number, within):
    estimates = np.random.default_rng(0).uniform(0.8e-6, 1.2e-6, number)
    assert 1e-6 / within < lower_bound(list(estimates)) < 1e-6


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.lognormal(-2, 2, 8),
        lambda rng: rng.exponential(1, 30),
        lambda rng: 20.0 * (rng.random(8) < 0.05),
        lambda rng: 2.0 * (rng.random(8) < 0.5),
    ],
    ids=["heavy tail", "exponential", "mostly 0", "half 0"],
)
def test_the_bound_is_seldom_above_a_true_mean_of_one(draw):
    rng = np.random.default_rng(1)
    assert sum(lower_bound(list(draw(rng)), 0.1) > 1 for _ in range(40)) <= 4


def test_one_estimate_among_zeros_still_shows_something():
    assert 0 < lower_bound([0.0] * 7 + [1e-3]) < 1e-3 / 8


def test_a_larger_estimate_or_a_larger_chance_never_lowers_the_bound():
    estimates = [0.0, 1e-4, 3e-4, 2e-3]
    assert lower_bound([1e-5, *estimates[1:]]) > lower_bound(estimates)
    assert lower_bound(estimates, 0.1) > lower_bound(estimates)


def test_nothing_shows_nothing():
    assert lower_bound([]) == lower_bound([0.0] * 8) == 0


@pytest.mark.parametrize("value", [-1e-9, float("nan"), float("inf")])
def test_an_impossible_estimate_is_refused(value):
    with pytest.raises(ValueError, match="finite"):
        lower_bound([1.0, value])
