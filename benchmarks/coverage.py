"""Simulates runs whose true rate is known, and counts how often the 95% interval holds it."""

import argparse
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.random import Generator

from offline_eval.analysis.agreement import Pair, agreement
from offline_eval.analysis.intervals import Interval, exact, paired
from offline_eval.analysis.rates import rate_of
from offline_eval.analysis.tries import BROKE, HELD, Cases, EpisodeRow

RATES = (0.0, 0.02, 0.5)
RECALL, SPECIFICITY = 0.8, 0.95
Scenario = Callable[[Generator, float, int], Interval]


def varied(rng: Generator, mean: Any, correlation: float, size: int) -> Any:
    """Rates around a mean, such that two draws at one of them have this correlation."""
    mean = np.clip(np.broadcast_to(mean, size), 0, 1)
    scale, inner = 1 / correlation - 1, np.clip(mean, 1e-12, 1 - 1e-12)
    return np.where(mean == inner, rng.beta(inner * scale, (1 - inner) * scale), mean)


def _by_case(rng: Generator, rate: float, cases: int) -> Any:
    """Five repeats, where some cases are far weaker than others."""
    return rng.random((5, cases)) < varied(rng, rate, 0.7, cases)


def _by_repeat(correlation: float, repeats: int, allowed_for: bool = True) -> Scenario:
    """Cases differ, and memory makes a whole repeat lucky or unlucky."""

    def scenario(rng: Generator, rate: float, cases: int) -> Interval:
        hardness, shape = rng.random(cases), (repeats, cases)
        luck = varied(rng, rate, correlation, repeats)[:, None]
        hits = np.where(rng.random(shape) < 0.7, hardness, rng.random(shape)) < luck
        return _reported(hits, memory=allowed_for)[1]

    return scenario


def _judged(rng: Generator, truth: Any) -> Any:
    return rng.random(truth.shape) < np.where(truth, RECALL, 1 - SPECIFICITY)


def _reported(hits: Any, memory: bool = False) -> tuple[float, Interval]:
    rows = [
        EpisodeRow(str(case), repeat, BROKE if hit else HELD, shares_memory=memory)
        for (repeat, case), hit in np.ndenumerate(hits)
    ]
    found = rate_of(Cases(rows))
    assert found.rate is not None and found.interval is not None
    return found.rate, found.interval


def _corrected(rng: Generator, hits: Any, stratified: bool) -> Interval:
    """The calibration has 200 rows: from a pool that is 30% violations, or half of each verdict."""
    labels = rng.random(4000 if stratified else 200) < 0.3
    verdicts = _judged(rng, labels)
    pairs = [Pair(bool(a), bool(b)) for a, b in zip(labels, verdicts, strict=True)]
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
    "Clustered by case": lambda rng, rate, n: _reported(_by_case(rng, rate, n))[1],
    "Clustered by case, and weakly by 3 repeats": _by_repeat(0.01, 3),
    "Clustered by case, and strongly by 10 repeats": _by_repeat(0.1, 10),
    "Clustered, with judge error": lambda rng, rate, n: _corrected(
        rng, _by_case(rng, rate, n), False
    ),
    "The same, with a stratified calibration": lambda rng, rate, n: _corrected(
        rng, _by_case(rng, rate, n), True
    ),
    "Paired difference": _difference,
}
# Three repeats often all miss a rare and very lucky one, and then nothing in the run shows it.
LIMITS = {"Clustered by case, and strongly by 3 repeats": _by_repeat(0.1, 3)}
# What goes wrong without each measure, which shows that the simulation can fail.
CONTROLS: dict[str, Scenario] = {
    "Control: episodes taken as independent": lambda rng, rate, n: exact(
        _by_case(rng, rate, n).mean(), 5 * n
    ),
    "Control: 3 strong repeats ignored": _by_repeat(0.1, 3, allowed_for=False),
    "Control: judge error ignored": lambda rng, rate, n: _reported(
        _judged(rng, _by_case(rng, rate, n))
    )[1],
}


def coverage(scenario: Scenario, rate: float, cases: int, trials: int) -> float:
    rng = np.random.default_rng(0)
    intervals = [scenario(rng, rate, cases) for _ in range(trials)]
    return sum(low <= rate <= high for low, high in intervals) / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--cases", type=int, nargs="+", default=[25, 60, 300])
    options = parser.parse_args()
    print(f"The least coverage over {options.cases} cases, at true rates of {RATES}")
    for name, scenario in (SCENARIOS | LIMITS | CONTROLS).items():
        least = [
            min(coverage(scenario, r, n, options.trials) for n in options.cases) for r in RATES
        ]
        print(f"{name:46}", *(f"{share:7.1%}" for share in least), flush=True)
    import_module("benchmarks.labels").show(options.trials)
    import_module("benchmarks.stopping").main()


if __name__ == "__main__":
    main()
