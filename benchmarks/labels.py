"""Simulates reviews of runs whose true rate is known, and measures the intervals from them."""

import math
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from benchmarks.support.measuring import option_parser
from offline_eval.analysis.agreement import Pair, agreement
from offline_eval.analysis.intervals import Interval, exact
from offline_eval.analysis.stratified import Stratum, flagged_share, stratified_rate


class Setting(NamedTuple):
    rate: float
    recall: float
    specificity: float
    cases: int = 1000
    labels: int = 100
    unsure: float = 0  # the share of violations that the person cannot decide


class SimulatedRun(NamedTuple):
    """Arrays with a flag for each case, in random order."""

    broken: Any
    flagged: Any
    unsure: Any


SETTINGS = {
    "Good judge, rate 2%": Setting(0.02, 0.8, 0.95),
    "Good judge, rate 10%": Setting(0.1, 0.8, 0.95),
    "Good judge, rate 50%": Setting(0.5, 0.8, 0.95),
    "Good judge, rate 10%, 300 labels": Setting(0.1, 0.8, 0.95, labels=300),
    "Good judge, rate 10%, 60 cases": Setting(0.1, 0.8, 0.95, cases=60),
    "Good judge, rate 10%, half the violations unsure": Setting(0.1, 0.8, 0.95, unsure=0.5),
    "Nearly exact judge, rate 10%": Setting(0.1, 0.95, 0.999),
    "Weak judge, rate 10%": Setting(0.1, 0.4, 0.8),
    "Judge that flags nothing, rate 2%": Setting(0.02, 0, 1),
}


def _sample(run: SimulatedRun, labels: int, share: float) -> list[tuple[int, Any]]:
    """Each stratum's size, and the cases drawn from it."""
    flagged, passed = np.flatnonzero(run.flagged), np.flatnonzero(~run.flagged)
    of_flagged = min(len(flagged), max(round(labels * share), labels - len(passed)))
    return [(len(flagged), flagged[:of_flagged]), (len(passed), passed[: labels - of_flagged])]


def _strata(run: SimulatedRun, labels: int) -> list[Stratum]:
    share = flagged_share(int(run.flagged.sum()), int((~run.flagged).sum()))
    surely_broken = run.broken & ~run.unsure
    return [
        Stratum(size, len(drawn), int(surely_broken[drawn].sum()), int(run.unsure[drawn].sum()))
        for size, drawn in _sample(run, labels, share)
    ]


def stratified(run: SimulatedRun, labels: int) -> Interval:
    return stratified_rate(_strata(run, labels)).interval


def corrected(run: SimulatedRun, labels: int) -> Interval:
    """`sample`, `calibrate` and `--calibration`. If they can correct nothing, it is 0 to 1."""
    pairs = [
        Pair(bool(run.broken[case]), bool(run.flagged[case]), size / len(drawn))
        for size, drawn in _sample(run, labels, 0.5)
        for case in drawn[~run.unsure[drawn]]
    ]
    calibration = agreement(pairs)
    if calibration.cannot_correct:
        return 0, 1
    rate = float(run.flagged.mean())
    return calibration.correct(rate, exact(rate, len(run.flagged))).interval


def normal(run: SimulatedRun, labels: int) -> Interval:
    """The control: the textbook's stratified interval, with unsure labels as passes."""
    size = len(run.broken)
    parts = [
        (stratum.size / size, stratum.broken / stratum.sampled, stratum.sampled)
        for stratum in _strata(run, labels)
        if stratum.sampled
    ]
    rate = sum(weight * p for weight, p, _ in parts)
    within = sum(weight**2 * p * (1 - p) / n for weight, p, n in parts)
    between = sum(weight * (p - rate) ** 2 for weight, p, _ in parts) / size
    half = 1.96 * math.sqrt(within + between)
    return max(0, rate - half), rate + half


def _simulate(rng: Generator, setting: Setting) -> SimulatedRun:
    broken, flagged, unsure = rng.random((3, setting.cases))
    broken = broken < setting.rate
    flagged = flagged < np.where(broken, setting.recall, 1 - setting.specificity)
    return SimulatedRun(broken, flagged, broken & (unsure < setting.unsure))


def measure(
    method: Callable[[SimulatedRun, int], Interval], setting: Setting, trials: int
) -> tuple[float, float]:
    """The share of intervals that hold the true rate, and their median width."""
    rng = np.random.default_rng(0)
    intervals = [method(_simulate(rng, setting), setting.labels) for _ in range(trials)]
    covering = sum(low <= setting.rate <= high for low, high in intervals)
    return covering / trials, median(high - low for low, high in intervals)


def show_labels(trials: int) -> None:
    print("\nHuman labels: coverage and median width, stratified, corrected and by the control")
    fewer = max(1, trials // 5)  # `corrected` is slow
    for name, setting in SETTINGS.items():
        figures = (
            measure(stratified, setting, trials),
            measure(corrected, setting, fewer),
            measure(normal, setting, trials),
        )
        cells = (f"{coverage:9.1%} {100 * width:5.1f}" for coverage, width in figures)
        print(f"{name:50}", *cells, flush=True)


def main() -> None:
    parser = option_parser("labels", __doc__)
    parser.add_argument("--trials", type=int, default=1000)
    show_labels(parser.parse_args().trials)


if __name__ == "__main__":
    main()
