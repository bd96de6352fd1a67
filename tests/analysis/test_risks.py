"""Bounds on risks, and the laws of their limit, by simulation of known chances."""

from bisect import bisect_left
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.stats import binom

from offline_eval.analysis.intervals import exact
from offline_eval.analysis.risks import (
    Count,
    Evidence,
    estimate_risk,
    risk_of_mix,
    round_sizes,
    samples_needed,
)
from offline_eval.results.decision import MaxRisk, decide
from offline_eval.results.measures import VIOLATIONS
from offline_eval.util.formats import odds, odds_at_least, odds_at_most

BEST_FIRST = ["passed", "inconclusive", "failed"]


def sampled(rng, chance, sizes, stops=lambda evidence: False):
    counts, seen, done = [], 0, 0
    for size in sizes:
        seen += int(rng.binomial(size - done, chance))
        counts.append(Count(done := size, seen))
        if stops(Evidence(sizes=sizes, counts=counts)):
            break
    return Evidence(sizes=sizes, counts=counts)


def outcome(cases, limit):
    return decide(VIOLATIONS, cases, limit).outcome


def test_plain_counting_is_clopper_pearson_with_the_unknown_against_it():
    assert estimate_risk(50, 3, 2) == (0.06, (exact(0.06, 50)[0], exact(0.1, 50)[1]))


def test_look_aheads_never_lower_the_upper_bound_nor_hide_a_breach_that_was_seen():
    estimate, (low, high) = estimate_risk(100, 2, foreseen=[1e-9] * 30)
    assert high == exact(0.02, 100)[1]
    assert estimate == 0.02 > low > 1e-3
    assert estimate_risk(100, 2, foreseen=[0.005] * 30).estimate == 0.005
    assert estimate_risk(100, 0, foreseen=[0.5] * 8).interval[1] == 0.5


def test_limits_are_honest_though_a_case_stops_once_it_is_decided():
    sizes, limit = round_sizes(1000), MaxRisk(risk=0.05, among=1)

    def decided(number):
        """The fewest breaches that do not pass after that round, and the fewest that fail."""

        def rank(seen):
            evidence = Evidence(sizes=sizes, counts=[Count(sizes[number], seen)] * (number + 1))
            return BEST_FIRST.index(outcome([evidence], limit))

        return [bisect_left(range(sizes[number]), least, key=rank) for least in (1, 2)]

    def chances_of_passing_and_failing(risk):
        undecided, passed, failed = np.ones(1), 0, 0  # by the number of breaches
        for number, added in enumerate(np.diff([0, *sizes])):
            undecided = np.convolve(undecided, binom.pmf(range(added + 1), added, risk))
            open_from, fails_from = decided(number)
            passed += undecided[:open_from].sum()
            failed += undecided[fails_from:].sum()
            undecided[:open_from] = undecided[fails_from:] = 0
        return passed, failed

    assert all(0.01 < chance <= 0.025 for chance in chances_of_passing_and_failing(0.05))
    assert chances_of_passing_and_failing(0.01)[0] >= 0.95


def test_the_worst_of_many_cases_at_their_limit_seldom_fails():
    rng = np.random.default_rng(0)
    runs = [[sampled(rng, 0.1, (100,)) for _ in range(50)] for _ in range(40)]

    def failures(among):
        return [outcome(cases, MaxRisk(risk=0.1, among=among)) for cases in runs].count("failed")

    assert failures(among=50) <= 1 < 10 < failures(among=1)


@pytest.mark.parametrize("foreseen", [None, [0.02] * 8])
def test_worse_never_helps(foreseen):
    def rank(seen, unknown):
        evidence = Evidence(sizes=(40,), counts=[Count(40, seen, unknown)], foreseen=foreseen)
        return BEST_FIRST.index(outcome([evidence], MaxRisk(risk=0.15, among=1)))

    ranks = {key: rank(*key) for key in product(range(16), range(3))}
    for (seen, unknown), before in ranks.items():
        worse = [(seen + 1, unknown), (seen, unknown + 1), (seen + 1, unknown - 1)]
        assert all(ranks.get(key, before) >= before for key in worse)
    assert set(ranks.values()) == {0, 1, 2}


@pytest.mark.parametrize(
    "cases",
    [
        [(0.9, 0.001), (0.1, 0.3)],
        [(0.7, 0.02), *[(0.03, 0)] * 10],
        [(0.02, 0.9), *[(0.14, 0.004)] * 7],
        [(0.5, 0.5), (0.5, 0.26)],
    ],
)
def test_the_interval_of_a_mix_covers_its_risk_though_some_cases_stop_early(cases):
    rng, truth = np.random.default_rng(0), sum(share * chance for share, chance in cases)

    def interval():
        mix = []
        for share, chance in cases:
            sizes = round_sizes(400, max(1, share * len(cases)))
            mix.append((share, sampled(rng, chance, sizes, lambda e: e.count.seen >= 50)))
        return risk_of_mix(mix).interval

    lows, highs = np.array([interval() for _ in range(200)]).T
    assert max((lows > truth).mean(), (highs < truth).mean()) <= 0.025
    assert np.median(highs) < 2.5 * truth


def test_a_mix_pools_its_samples_and_its_look_aheads():
    clean = Evidence(sizes=(100,), counts=[Count(100, 0)])
    assert risk_of_mix([(0.1, clean)] * 10).interval == pytest.approx(exact(0, 1000))
    # Each case alone has one look-ahead that found anything, which shows little.
    sparse = [
        replace(clean, foreseen=[8e-6 * (n == lucky) for n in range(8)]) for lucky in range(8)
    ]
    assert sparse[0].risk().interval[0] < 1e-8
    assert 4e-7 < risk_of_mix([(1 / 8, case) for case in sparse]).interval[0] < 1e-6


@pytest.mark.parametrize(
    ("limit", "rate", "needed"),
    [(0.1, 0, 36), (0.01, 0, 378), (0.001, 0, 3793), (0, 0, None), (0.1, 0.1, None)],
)
def test_the_samples_that_a_limit_needs(limit, rate, needed):
    assert samples_needed(limit, rate) == needed


@pytest.mark.parametrize(
    ("chance", "written"),
    [
        (1 / 376, ("1 in 380", "1 in 380", "1 in 370")),
        (0.001, ("1 in 1,000",) * 3),
        (0.1, ("1 in 10",) * 3),
        (0.343, ("34%", "34%", "35%")),
        (1 / 2.34e12, ("1 in 2.4e12", "1 in 2.3e12", "1 in 2.3e12")),
        (4e-10, ("1 in 2.5 billion",) * 3),
        (0, ("0",) * 3),
    ],
)
def test_a_bound_is_rounded_outwards(chance, written):
    assert (odds_at_least(chance), odds(chance), odds_at_most(chance)) == written
