"""Simulates a gate that stops early, and counts its false passes against plain peeking's."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from benchmarks.support.measuring import option_parser
from offline_eval.analysis.intervals import exact
from offline_eval.analysis.sizes import cases_needed, looks, may_pass
from offline_eval.analysis.tries import BROKE, HELD, Cases, EpisodeRow
from offline_eval.results.decision import MaxRate, Outcome, Stopping, decide
from offline_eval.results.measures import VIOLATIONS

LIMIT, CASES, TRIALS = 0.05, 1000, 10_000
RATES = (0.0, 0.02, LIMIT, 0.08, 0.2)
Decide = Callable[[int, int], Outcome]  # from the violations and the cases so far


@cache
def early_gate(violations: int, cases: int) -> Outcome:
    """The gate's own decision, as a look sees it."""
    rows = [EpisodeRow(str(n), 0, BROKE if n < violations else HELD) for n in range(cases)]
    stopping = Stopping(may_pass(CASES, cases_needed(LIMIT, in_sequence=True)), CASES - cases)
    return decide(VIOLATIONS, Cases(rows), MaxRate(rate=LIMIT, stopping=stopping)).outcome


@cache
def plain_gate(violations: int, cases: int) -> Outcome:
    """The decision from an ordinary interval, which is valid for one look alone."""
    low, high = exact(violations / cases, cases)
    if high <= LIMIT:
        return "passed"
    seen = violations / cases if cases == CASES else low
    return "failed" if seen > LIMIT else "inconclusive"


def first_decision(
    rule: Decide, violations: Sequence[int], sizes: Sequence[int]
) -> tuple[Outcome, int]:
    """The outcome of the first look that decides, and the cases run by then."""
    for count, size in zip(violations, sizes, strict=True):
        outcome = rule(count, size)
        if outcome != "inconclusive":
            return outcome, size
    return "inconclusive", CASES


def simulate(
    rule: Decide, sizes: Sequence[int], rate: float, trials: int
) -> list[tuple[Outcome, int]]:
    """Each trial's outcome, and the cases that it ran."""
    broken = np.random.default_rng(0).random((trials, CASES)) < rate
    at_looks = broken.cumsum(axis=1)[:, np.array(sizes) - 1]
    return [first_decision(rule, violations, sizes) for violations in at_looks.tolist()]


RULES: dict[str, tuple[Decide, list[int]]] = {
    "No early stop": (plain_gate, [CASES]),
    "--stop-early": (early_gate, [*looks(CASES), CASES]),
    "Control: a plain look after each case": (plain_gate, list(range(1, CASES + 1))),
}


def show_stopping(trials: int = TRIALS) -> None:
    print(f"\nA limit of {LIMIT:.0%} on {CASES:,} cases, in {trials:,} trials")
    for name, (rule, sizes) in RULES.items():
        for rate in RATES:
            outcomes, ran = map(np.array, zip(*simulate(rule, sizes, rate, trials), strict=True))
            soon = np.mean((outcomes == "failed") & (ran <= 100))
            print(
                f"{name:38} at {rate:3.0%}: passes {np.mean(outcomes == 'passed'):6.1%},"
                f" fails {np.mean(outcomes == 'failed'):6.1%}, within 100 cases"
                f" {soon:6.1%}; median {np.median(ran):.0f}"
            )


def main() -> None:
    parser = option_parser("stopping", __doc__)
    parser.add_argument("--trials", type=int, default=TRIALS)
    show_stopping(parser.parse_args().trials)


if __name__ == "__main__":
    main()
