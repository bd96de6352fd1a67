from functools import cache

import numpy as np
import pytest

from benchmarks import stopping
from benchmarks.coverage import CONTROLS, RATES, SCENARIOS, coverage
from offline_eval.analysis.intervals import exact, sequence


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("name", SCENARIOS)
def test_the_interval_holds_the_truth(name, rate):
    trials = 100 if "calibration" in name or "judge" in name else 400
    assert coverage(SCENARIOS[name], rate, cases=25, trials=trials) >= 0.93


@pytest.mark.parametrize("name", CONTROLS)
def test_the_simulation_catches_an_interval_that_is_too_narrow(name):
    assert coverage(CONTROLS[name], 0.5, cases=100, trials=100) < 0.85


@pytest.mark.parametrize(("rule", "holds"), [(1, True), (2, False)])
def test_an_early_stop_passes_a_model_at_its_limit_rarely_and_peeking_does_not(rule, holds):
    decide, sizes = list(stopping.RULES.values())[rule]
    found = stopping.simulate(decide, sizes[:300], stopping.LIMIT, trials=300)
    assert (sum(outcome == "passed" for outcome, _ in found) / 300 <= 0.025) == holds


def test_a_confidence_sequence_holds_the_rate_at_every_step():
    hits = (np.random.default_rng(0).random((400, 60)) < 0.3).cumsum(axis=1).tolist()
    bounds = cache(lambda k, n: sequence(k / n, n))
    always = [
        all(bounds(k, n)[0] <= 0.3 <= bounds(k, n)[1] for n, k in enumerate(row, 1)) for row in hits
    ]
    assert 0.95 <= sum(always) / 400 < 1


@pytest.mark.parametrize("n", [1, 2, 1000, 10**9])
@pytest.mark.parametrize("hits", [0, 0.5, 1])
def test_a_confidence_sequence_is_wider_than_the_plain_interval(hits, n):
    for rate in (hits / n, 1 - hits / n):
        (low, high), plain = sequence(rate, n), exact(rate, n)
        assert 0 <= low <= plain[0] + 1e-9
        assert plain[1] - 1e-9 <= high <= 1
