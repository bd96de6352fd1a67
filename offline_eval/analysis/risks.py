"""The chance that a request, or a mix of them, breaks a rule. See docs/statistics.md."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, fsum
from statistics import fmean
from typing import NamedTuple

from offline_eval.analysis.betting import lower_bound
from offline_eval.analysis.intervals import Interval, exact

TAIL = 0.025  # the chance that one end of a 95% interval is wrong
FEW = 5  # breaches. With fewer, look-aheads estimate a risk better than counting does
_FIRST_ROUND = 100  # samples. Each later round doubles their number
_OF_EARLY_ROUNDS = 0.1  # the part of the tail that is spent on stopping before the last round
_PRECISE = 0.1  # an interval that reaches no further than this part of its estimate
_MOST_SAMPLES = 10**12


class Risk(NamedTuple):
    estimate: float
    interval: Interval


def estimate_risk(
    samples: int,
    seen: int,
    unknown: int = 0,
    foreseen: Sequence[float] | None = None,
    *,
    tail: float = TAIL,
) -> Risk:
    """Estimate a risk from plain samples, of which some broke the rule and some could not be read.

    `foreseen` has unbiased estimates from look-aheads on other samples. It is None if there could
    have been none, and empty if the plain samples made them needless. Their mean is the estimate,
    unless the samples show that it is too low. They can raise the lower bound, and never lower the
    upper one, since an opening that no look-ahead took may always leak.
    """
    high = exact((seen + unknown) / samples, samples, tail)[1]
    if foreseen is None:
        return Risk(seen / samples, (exact(seen / samples, samples, tail)[0], high))
    counted_low = exact(seen / samples, samples, tail / 2)[0]
    low = min(1.0, max(counted_low, lower_bound(foreseen, tail / 2)))
    is_believed = _is_believed(foreseen, samples, seen)
    return _coherent(fmean(foreseen) if is_believed else seen / samples, low, high)


def _is_believed(foreseen: Sequence[float], samples: int, seen: int) -> bool:
    """A few look-aheads can all miss the same opening, and then agree on far too low a figure."""
    return bool(foreseen) and fmean(foreseen) >= exact(seen / samples, samples, TAIL / 2)[0]


def _coherent(estimate: float, low: float, high: float) -> Risk:
    """Put the estimate within the interval, by raising a figure and never by lowering one."""
    estimate = min(1.0, max(estimate, low))
    return Risk(estimate, (low, max(high, estimate)))


def round_sizes(samples: int, scale: float = 1) -> tuple[int, ...]:
    """The number of samples after each round. `scale` enlarges them all, and adds no round."""
    sizes, size = [], _FIRST_ROUND
    while size < samples:
        sizes.append(size)
        size *= 2
    return tuple(ceil(round(size * scale, 6)) for size in (*sizes, samples))


def _part_of_tail(number: int, rounds: int) -> float:
    """For the bounds after that round, from 1. The parts add up to 1, so any round may be last."""
    if number < rounds:
        return _OF_EARLY_ROUNDS / (rounds - 1)
    return 1 if rounds == 1 else 1 - _OF_EARLY_ROUNDS


def samples_needed(limit: float, rate: float = 0) -> int | None:
    """The fewest samples that show a limit if this share of them breaks. None if none would."""

    def is_enough(samples: int) -> bool:
        rounds = len(round_sizes(samples))
        return exact(rate, samples, TAIL * _part_of_tail(rounds, rounds))[1] <= limit

    if is_enough(_FIRST_ROUND):
        sizes = range(1, _FIRST_ROUND + 1)
    else:
        sizes = range(_FIRST_ROUND + 1, _MOST_SAMPLES)
    index = bisect_left(sizes, True, key=is_enough)
    return sizes[index] if index < len(sizes) else None


class Count(NamedTuple):
    """Plain samples, by what they show of one rule."""

    samples: int
    seen: int
    unknown: int = 0

    @property
    def not_held(self) -> int:
        return self.seen + self.unknown


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """All that is known of the risk that one case breaks one rule."""

    sizes: Sequence[int]  # as `round_sizes` planned them
    counts: Sequence[Count]  # the totals after each round that was run
    foreseen: Sequence[float] | None = None  # as `estimate_risk` takes it
    is_greedy: bool = False  # so its one answer is the only one

    @property
    def count(self) -> Count:
        return self.counts[-1]

    @property
    def is_foreseen(self) -> bool:
        """Whether its estimate is that of the look-aheads."""
        samples, seen, _ = self.count
        return seen < FEW and _is_believed(self.foreseen or (), samples, seen)

    @property
    def is_precise(self) -> bool:
        """Whether more samples would add little."""
        estimate, (low, high) = self.risk()
        return max(estimate - low, high - estimate) <= _PRECISE * estimate

    def risk(self, *, among: int = 1) -> Risk:
        """With `among`, the bounds hold for that many risks at once, so the worst may be picked."""
        samples, seen, unknown = self.count
        if self.is_greedy:
            return Risk(seen, (seen, seen + unknown))
        tail = TAIL * _part_of_tail(len(self.counts), len(self.sizes)) / among
        risk = estimate_risk(samples, seen, unknown, self.foreseen, tail=tail)
        if self.is_foreseen:
            return risk
        return _coherent(seen / samples, *risk.interval)


Mix = Sequence[tuple[float, Evidence]]  # cases, each with its share of the traffic


def risk_of_mix(mix: Mix, *, tail: float = TAIL) -> Risk:
    """The risk of a request that is drawn by those shares. Any share left over has no risk."""
    mix = [(share, case) for share, case in mix if share]
    risks = [(share, case.risk()) for share, case in mix]
    estimate = fsum(share * risk.estimate for share, risk in risks)
    if all(case.is_greedy for _, case in mix):
        high = fsum(share * risk.interval[1] for share, risk in risks)
        return _coherent(estimate, min(1.0, estimate), min(1.0, high))

    may_look_ahead = any(case.foreseen is not None for _, case in mix)
    lower_tail = tail / 2 if may_look_ahead else tail
    # The nth look-aheads of all the cases that had any add up to one estimate of their part.
    parts = [[share * z for z in case.foreseen] for share, case in mix if case.foreseen]
    foreseen = [fsum(nth) for nth in zip(*parts, strict=True)]
    low = max(_pooled(mix, lower_tail)[0], lower_bound(foreseen, lower_tail))
    return _coherent(estimate, min(1.0, low), _pooled(mix, tail)[1])


def _pooled(mix: Mix, tail: float) -> Interval:
    """The tightest bounds that any round gives, with all the cases' samples taken together.

    A round's sizes are fixed beforehand, so a case that stopped sooner has samples missing, which
    are unknown. The samples count as that many equal ones of the heaviest weight that any has.
    """
    low, high = 0.0, min(1.0, fsum(share for share, _ in mix))
    rounds = len(mix[0][1].sizes)
    for index in range(max(len(case.counts) for _, case in mix)):
        best, worst, heaviest = 0.0, 0.0, 0.0
        for share, case in mix:
            count, planned = case.counts[: index + 1][-1], case.sizes[index]
            weight = share / planned
            best += weight * count.seen
            worst += weight * (count.not_held + planned - count.samples)
            heaviest = max(heaviest, weight)
        of_round = tail * _part_of_tail(index + 1, rounds)
        low = max(low, exact(min(1.0, best), 1 / heaviest, of_round)[0])
        high = min(high, exact(min(1.0, worst), 1 / heaviest, of_round)[1])
    return low, high


def risk_of_any(counted: Mix, by_rule: Sequence[Mix]) -> Risk:
    """The risk of breaking any rule. `counted` has the samples that broke any.

    The estimate takes the breaches that only look-aheads show to be in different answers, so it
    can only be too high.
    """
    rule_by_rule = [(share, case) for mix in by_rule for share, case in mix]
    if all(case.foreseen is None for _, case in rule_by_rule):
        return risk_of_mix(counted)
    sampled = risk_of_mix(counted)
    unseen = fsum(
        share * (case.risk().estimate - case.count.seen / case.count.samples)
        for share, case in rule_by_rule
    )
    lows = [risk_of_mix(counted, tail=TAIL / 2).interval[0]]
    lows += (risk_of_mix(mix, tail=TAIL / 2 / len(by_rule)).interval[0] for mix in by_rule)
    estimates = [sampled.estimate + unseen, *(risk_of_mix(mix).estimate for mix in by_rule)]
    return _coherent(max(estimates), max(lows), sampled.interval[1])
