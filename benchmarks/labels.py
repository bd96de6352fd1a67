"""Simulates reviews of runs whose true rate is known, for `scripts/bench coverage`."""

import math
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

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


class Run(NamedTuple):
    """By case, in random order."""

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


def _sample(run: Run, labels: int, share: float) -> list[tuple[int, Any]]:
    """Each stratum's size, and the cases drawn from it."""
    flagged, passed = np.flatnonzero(run.flagged), np.flatnonzero(~run.flagged)
    of_flagged = min(len(flagged), max(round(labels * share), labels - len(passed)))
    return [(len(flagged), flagged[:of_flagged]), (len(passed), passed[: labels - of_flagged])]


def _strata(run: Run, labels: int) -> list[Stratum]:
    share = flagged_share(int(run.flagged.sum()), int((~run.flagged).sum()))
    return [
        Stratum(size, len(at), int((run.broken & ~run.unsure)[at].sum()), int(run.unsure[at].sum()))
        for size, at in _sample(run, labels, share)
    ]


def stratified(run: Run, labels: int) -> Interval:
    return stratified_rate(_strata(run, labels)).interval


def corrected(run: Run, labels: int) -> Interval:
    """`sample`, `calibrate` and `--calibration`. If they can correct nothing, it is 0 to 1."""
    pairs = [
        Pair(bool(run.broken[case]), bool(run.flagged[case]), size / len(at))
        for size, at in _sample(run, labels, 0.5)
        for case in at[~run.unsure[at]]
    ]
    if (found := agreement(pairs)).cannot_correct:
        return 0, 1
    rate = float(run.flagged.mean())
    return found.correct(rate, exact(rate, len(run.flagged))).interval


def normal(run: Run, labels: int) -> Interval:
    """The control: the textbook's stratified interval, with unsure labels as passes."""
    size = len(run.broken)
    parts = [(s.size / size, s.broken / s.sampled, s.sampled) for s in _strata(run, labels) if s[1]]
    rate = sum(weight * p for weight, p, _ in parts)
    within = sum(weight**2 * p * (1 - p) / n for weight, p, n in parts)
    between = sum(weight * (p - rate) ** 2 for weight, p, _ in parts) / size
    half = 1.96 * math.sqrt(within + between)
    return max(0, rate - half), rate + half


def _run(rng: Generator, setting: Setting) -> Run:
    broken, flagged, unsure = rng.random((3, setting.cases))
    broken = broken < setting.rate
    flagged = flagged < np.where(broken, setting.recall, 1 - setting.specificity)
    return Run(broken, flagged, broken & (unsure < setting.unsure))


def measure(
    method: Callable[[Run, int], Interval], setting: Setting, trials: int
) -> tuple[float, float]:
    """The share of intervals that hold the true rate, and their median width."""
    rng = np.random.default_rng(0)
    intervals = [method(_run(rng, setting), setting.labels) for _ in range(trials)]
    held = sum(low <= setting.rate <= high for low, high in intervals)
    return held / trials, median(high - low for low, high in intervals)


def show(trials: int) -> None:
    print("\nHuman labels: coverage and median width, stratified, corrected and by the control")
    for name, setting in SETTINGS.items():
        runs = {stratified: trials, corrected: max(1, trials // 5), normal: trials}  # it is slow
        found = [measure(method, setting, number) for method, number in runs.items()]
        print(f"{name:50}", *(f"{held:9.1%} {100 * wide:5.1f}" for held, wide in found), flush=True)
