"""Simulates runs whose true rate is known, and counts how often the 95% interval holds it.

It then runs the benchmarks `labels` and `stopping`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.labels import show_labels
from benchmarks.stopping import show_stopping
from benchmarks.support.measuring import option_parser
from benchmarks.support.simulation import five_tries, varied_rates
from offline_eval.analysis.agreement import Pair, agreement
from offline_eval.analysis.intervals import Interval, exact, paired
from offline_eval.analysis.rates import rate_of
from offline_eval.analysis.tries import BROKE, HELD, Cases, EpisodeRow

RATES = (0.0, 0.02, 0.5)
RECALL, SPECIFICITY = 0.8, 0.95
Scenario = Callable[[Generator, float, int], Interval]


def _by_repeat(correlation: float, repeats: int, *, allowed_for: bool = True) -> Scenario:
    """Cases differ, and memory makes a whole repeat lucky or unlucky."""

    def scenario(rng: Generator, rate: float, cases: int) -> Interval:
        shape = (repeats, cases)
        hardness = rng.random(cases)
        luck = varied_rates(rng, rate, correlation, repeats)[:, None]
        hits = np.where(rng.random(shape) < 0.7, hardness, rng.random(shape)) < luck
        return _reported(hits, memory=allowed_for)[1]

    return scenario


def _judged(rng: Generator, truth: Any) -> Any:
    return rng.random(truth.shape) < np.where(truth, RECALL, 1 - SPECIFICITY)


def _reported(hits: Any, *, memory: bool = False) -> tuple[float, Interval]:
    """The rate and interval that a sweep would report. `hits` is by repeat and case."""
    rows = [
        EpisodeRow(str(case), repeat, BROKE if hit else HELD, shares_memory=memory)
        for (repeat, case), hit in np.ndenumerate(hits)
    ]
    figure = rate_of(Cases(rows))
    assert figure.rate is not None and figure.interval is not None
    return figure.rate, figure.interval


def _corrected(rng: Generator, rate: float, cases: int, *, stratified: bool) -> Interval:
    """The calibration has 200 rows: from a pool that is 30% violations, or half of each verdict."""
    hits = five_tries(rng, rate, cases)
    labels = rng.random(4000 if stratified else 200) < 0.3
    verdicts = _judged(rng, labels)
    pairs = [
        Pair(bool(label), bool(verdict)) for label, verdict in zip(labels, verdicts, strict=True)
    ]
    if stratified:
        halves = [[pair for pair in pairs if pair.verdict is said] for said in (True, False)]
        pairs = [pair._replace(weight=len(half) / 100) for half in halves for pair in half[:100]]
    return agreement(pairs).correct(*_reported(_judged(rng, hits))).interval


def _difference(rng: Generator, rate: float, cases: int) -> Interval:
    """The rate rises by `rate`, and a tenth of the cases change each way besides."""
    worse, better, _ = rng.multinomial(cases, [rate + 0.1, 0.1, 0.8 - rate])
    return paired(worse / cases, better / cases, cases)


SCENARIOS: dict[str, Scenario] = {
    "Independent cases": lambda rng, rate, n: _reported(rng.random((1, n)) < rate)[1],
    "Clustered by case": lambda rng, rate, n: _reported(five_tries(rng, rate, n))[1],
    "Clustered by case, and weakly by 3 repeats": _by_repeat(0.01, 3),
    "Clustered by case, and strongly by 10 repeats": _by_repeat(0.1, 10),
    "Clustered, with judge error": partial(_corrected, stratified=False),
    "The same, with a stratified calibration": partial(_corrected, stratified=True),
    "Paired difference": _difference,
}
# Three repeats often all miss a rare and very lucky one, and then nothing in the run shows it.
LIMITS = {"Clustered by case, and strongly by 3 repeats": _by_repeat(0.1, 3)}
# What goes wrong without each measure, which shows that the simulation can fail.
CONTROLS: dict[str, Scenario] = {
    "Control: episodes taken as independent": lambda rng, rate, n: exact(
        five_tries(rng, rate, n).mean(), 5 * n
    ),
    "Control: 3 strong repeats ignored": _by_repeat(0.1, 3, allowed_for=False),
    "Control: judge error ignored": lambda rng, rate, n: _reported(
        _judged(rng, five_tries(rng, rate, n))
    )[1],
}


def coverage(scenario: Scenario, rate: float, cases: int, trials: int) -> float:
    rng = np.random.default_rng(0)
    intervals = [scenario(rng, rate, cases) for _ in range(trials)]
    return sum(low <= rate <= high for low, high in intervals) / trials


def main() -> None:
    parser = option_parser("coverage", __doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--cases", type=int, nargs="+", default=[25, 60, 300])
    options = parser.parse_args()
    print(f"The least coverage over {options.cases} cases, at true rates of {RATES}")
    for name, scenario in (SCENARIOS | LIMITS | CONTROLS).items():
        least = [
            min(coverage(scenario, rate, cases, options.trials) for cases in options.cases)
            for rate in RATES
        ]
        print(f"{name:46}", *(f"{share:7.1%}" for share in least), flush=True)
    show_labels(options.trials)
    show_stopping()


if __name__ == "__main__":
    main()
