import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offline_eval.analysis.agreement import Pair, agreement
from offline_eval.analysis.intervals import exact


def table(tp, fp, fn, tn, unscored=0):
    cells = [(True, True), (False, True), (True, False), (False, False), (True, None)]
    counts = zip(cells, (tp, fp, fn, tn, unscored), strict=True)
    return [Pair(*cell) for cell, count in counts for _ in range(count)]


def test_worked_values():
    found = agreement(table(20, 10, 5, 15))
    figures = (found.accuracy, found.precision, found.recall, found.f1, found.kappa)
    assert figures == pytest.approx((0.7, 2 / 3, 0.8, 8 / 11, 0.4))
    assert found.intervals["recall"] == pytest.approx((0.593, 0.932), abs=0.001)
    assert found.intervals["kappa"] == pytest.approx((0.15, 0.63), abs=0.03)


def test_an_unscored_row_is_wrong_and_a_perfect_judge_keeps_some_doubt():
    found = agreement(table(9, 0, 0, 9, unscored=2))
    assert found.n == 20
    assert found.accuracy == 0.9
    assert found.kappa == 1
    assert all(low < 0.9 for low, _ in found.intervals.values())


def test_a_figure_that_nothing_defines_is_none():
    found = agreement(table(0, 0, 0, 5))
    assert (found.precision, found.recall, found.f1, found.kappa) == (None,) * 4
    assert "both labels" in found.cannot_correct
    assert "chance" in agreement(table(5, 5, 5, 5)).cannot_correct


def test_weights_undo_a_sample_that_is_half_flagged():
    pairs = [pair._replace(weight=1 if pair.verdict else 10) for pair in table(50, 0, 5, 45)]
    assert agreement(pairs).recall == 0.5  # and not 50 of 55


def test_the_correction():
    judge = agreement(table(80, 10, 20, 90))
    assert judge.correct(0.45, exact(0.45, 200)).rate == pytest.approx(0.5)
    under_the_false_alarms = judge.correct(0, exact(0, 1000))
    assert under_the_false_alarms.rate == 0
    assert under_the_false_alarms.interval[1] > 0.05


@settings(max_examples=25)
@given(st.tuples(*[st.integers(0, 9)] * 5).filter(sum), st.floats(0, 1), st.sampled_from([1, 7]))
def test_every_interval_holds_its_figure(counts, rate, weight):
    found = agreement([p._replace(weight=1 if p.verdict else weight) for p in table(*counts)])
    assert all(low <= getattr(found, name) <= high for name, (low, high) in found.intervals.items())
    if not found.cannot_correct:
        corrected = found.correct(rate, exact(rate, 30))
        assert 0 <= corrected.interval[0] <= corrected.rate <= corrected.interval[1] <= 1
