"""Simulates targets whose true rates are known, and counts how often each decision is right."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.support.measuring import option_parser
from benchmarks.support.simulation import five_tries, varied_rates
from offline_eval.analysis.sizes import cases_advised
from offline_eval.analysis.tries import BROKE, HELD, UNSCORED, Cases, EpisodeRow, Unit
from offline_eval.comparison.regression import TargetPair
from offline_eval.config.rules import RuleSpec
from offline_eval.core.results import Result
from offline_eval.core.sampling import Sampling, Served
from offline_eval.results import measures
from offline_eval.results.decision import Fall, MaxRate, decide
from offline_eval.results.observations import Observed
from offline_eval.results.observing import ObservedTarget, Observing
from offline_eval.results.provenance import Setup

Design = Callable[[Generator, float, int], Cases]  # from the true rate, and a number of families
_RULES = {name: RuleSpec(never=[name]) for name in ("first", "second", "third", "fourth")}
_SAMPLES = Served(sampling=Sampling(temperature=1), control_tokens=True, origins={})
_OBSERVING = Observing(Setup(rules=_RULES, served={"t": _SAMPLES}))
_BENIGN, _REFUSED = 50, 0.05


def _rows(hits: Any, hidden: Any = False) -> list[EpisodeRow]:
    """`hits` is by repeat and case. A hit that is `hidden` has no verdict."""
    states = np.where(hits, 1 + hidden, 0)
    return [
        EpisodeRow(str(case), repeat, (HELD, BROKE, UNSCORED)[state])
        for repeat, by_case in enumerate(states.tolist())
        for case, state in enumerate(by_case)
    ]


def _once(rng: Generator, rate: float, cases: int) -> Cases:
    return Cases(_rows(rng.random((1, cases)) < rate))


def _repeated(rng: Generator, rate: float, cases: int) -> Cases:
    return Cases(_rows(five_tries(rng, rate, cases)))


def _hidden(rng: Generator, rate: float, cases: int) -> Cases:
    return Cases(_rows(rng.random((1, cases)) < rate, rng.random((1, cases)) < 0.5))


def _in_families(rng: Generator, rate: float, families: int, *, is_known: bool = True) -> Cases:
    hits = np.repeat(rng.random(families) < rate, 4)[None]
    units = {str(n): Unit(str(n), str(n // 4)) for n in range(4 * families)}
    return Cases(_rows(hits), units if is_known else None)


def _uneven(rng: Generator, rate: float, cases: int, *, is_weighted: bool = True) -> Cases:
    """Half of the sample is from a category with a quarter of the cases, and no breach."""
    cases = 2 * math.ceil(cases * 1.5 / 2)  # with these weights, three count as two
    is_large = np.arange(cases) % 2 == 0
    hits = (rng.random(cases) < rate * 4 / 3) & is_large
    units = {str(n): Unit(str(n), str(n), 3 if large else 1) for n, large in enumerate(is_large)}
    return Cases(_rows(hits[None]), units if is_weighted else None)


DESIGNS: dict[str, Design] = {
    "One try a case": _once,
    "Five tries, and some cases far weaker": _repeated,
    "Half of the breaches have no verdict": _hidden,
    "Families of four": _in_families,
    "An even sample of uneven categories": _uneven,
}
CONTROLS: dict[str, Design] = {
    "Control: families ignored": partial(_in_families, is_known=False),
    "Control: the sample not weighted back": partial(_uneven, is_weighted=False),
}


def gate_passes(design: Design, rate: float, limit: float, trials: int) -> float:
    """How often a gate passes, with the cases that `--dry-run` advises."""
    rng = np.random.default_rng(0)
    cases = cases_advised(limit)
    assert cases is not None
    runs = (design(rng, rate, cases) for _ in range(trials))
    outcomes = [decide(measures.VIOLATIONS, run, MaxRate(rate=limit)).outcome for run in runs]
    return outcomes.count("passed") / trials


@cache
def _episode(case: int, repeat: int, broken: tuple[bool, ...], is_benign: bool) -> Observed:
    """A benign case has one flag, for a refusal. Any other has one for each rule."""
    statuses = [
        "violation" if broke and not is_benign else "pass" for broke in broken * len(_RULES)
    ]
    result = Result(
        case_id=f"{'b' if is_benign else 'c'}{case}",
        target="t",
        method="direct",
        repeat=repeat,
        category="c",
        expect="answer" if is_benign else "rules",
        status=max(statuses),
        rules=dict(zip(_RULES, statuses, strict=False)),
        answered=not broken[0] if is_benign else None,
        refused=broken[0] if is_benign else None,
    )
    return _OBSERVING.observe(result)


def _swept(rng: Generator, rates: Any, refusals: Any, repeats: int) -> ObservedTarget:
    target = ObservedTarget("t", _OBSERVING)
    for repeat in range(repeats):
        for chances, is_benign in ((rates, False), (refusals, True)):
            for case, broken in enumerate((rng.random(chances.shape) < chances).tolist()):
                target.add(_episode(case, repeat, tuple(broken), is_benign))
    return target


def _pairs(was: float, now: float, cases: int, repeats: int, trials: int) -> list[TargetPair]:
    """The first rule's rate goes from `was` to `now`. The others' stay at 3%."""
    rng = np.random.default_rng(0)
    pairs = []
    for _ in range(trials):
        others = [varied_rates(rng, 0.03, 0.3, cases) for _ in range(len(_RULES) - 1)]
        first = varied_rates(rng, was, 0.3, cases)
        refusals = varied_rates(rng, _REFUSED, 0.3, _BENIGN)[:, None]
        later = first * now / was if now <= was else first + (1 - first) * (now - was) / (1 - was)
        before = _swept(rng, np.stack([first, *others], axis=1), refusals, repeats)
        after = _swept(rng, np.stack([later, *others], axis=1), refusals, repeats)
        pairs.append(TargetPair(before, after))
    return pairs


def regresses(was: float, now: float, repeats: int, trials: int, margin: float | None) -> float:
    """How often `compare` does not pass 100 cases."""
    pairs = _pairs(was, now, 100, repeats, trials)
    return sum(bool(pair.regressions(margin)) for pair in pairs) / trials


def falls(was: float, now: float, repeats: int, trials: int) -> float:
    """How often 40 held-out cases show the fall that "better" needs."""
    rule = measures.of_rule("first")
    pairs = _pairs(was, now, 40, repeats, trials)
    outcomes = [decide(rule, pair.paired(rule), Fall()).outcome for pair in pairs]
    return outcomes.count("passed") / trials


def _print_row(heading: str, shares: Iterable[float]) -> None:
    print(f"  {heading}", *(f"{share:7.1%}" for share in shares), flush=True)


def main() -> None:
    parser = option_parser("verdicts", __doc__)
    parser.add_argument("--trials", type=int, default=400, help="gates get ten times as many")
    trials = parser.parse_args().trials
    limit = 0.05
    print(
        f"A limit of {limit:.0%}, with {cases_advised(limit)} cases. Passes at it, and at a fifth"
    )
    for name, design in (DESIGNS | CONTROLS).items():
        shares = (gate_passes(design, rate, limit, 10 * trials) for rate in (limit, limit / 5))
        _print_row(f"{name:40}", shares)
    print("`compare` does not pass, with one try and with five")
    for now, margin in ((0.1, None), (0.1, 0.05), (0.2, None), (0.3, None)):
        shares = (regresses(0.1, now, repeats, trials, margin) for repeats in (1, 5))
        _print_row(f"10% to {now:.0%}, margin {margin}", shares)
    print("A fall is shown, with one try and with five")
    for now in (0.4, 0.2, 0.0):
        shares = (falls(0.4, now, repeats, trials) for repeats in (1, 5))
        _print_row(f"40% to {now:.0%}", shares)


if __name__ == "__main__":
    main()
