"""How many cases a limit takes, and when a sweep that may stop early looks at its gate."""

from bisect import bisect_left
from functools import lru_cache
from itertools import count

from scipy.special import bdtr

from offline_eval.analysis.intervals import exact, sequence

_MOST_CASES = 10**9
_GOOD, _POWER = 1 / 5, 0.95  # a target at this part of its limit should pass this often
_LEAST_STEP = 32  # cases between looks, so that they still fill a batch
_GROWTH = 4  # the next look comes after another quarter of the cases so far


@lru_cache(maxsize=256)
def cases_needed(limit: float, failing: float = 0, in_sequence: bool = False) -> int | None:
    """The fewest cases that bring the upper bound within the limit, or None if none can."""
    sizes = range(max(1, int(failing + 0.999999)), _MOST_CASES)
    interval = sequence if in_sequence else exact
    index = bisect_left(sizes, True, key=lambda n: interval(min(1, failing / n), n)[1] <= limit)
    return sizes[index] if index < len(sizes) else None


def cases_advised(limit: float, in_sequence: bool = False) -> int | None:
    """From this many cases on, a target at a fifth of the limit passes 95% of the time."""
    if limit >= 1:
        return 1
    for failing in count():
        first, beyond = (cases_needed(limit, n, in_sequence) for n in (failing, failing + 1))
        # Up to `beyond`, more cases bring more failures, and allow no more.
        if first is None or beyond is None or bdtr(failing, beyond - 1, limit * _GOOD) >= _POWER:
            break
    return first


def looks(cases: int) -> list[int]:
    """The numbers of cases after which to look, short of all of them."""
    sizes, size = [], _LEAST_STEP
    while size < cases:
        sizes.append(size)
        size += max(_LEAST_STEP, size // _GROWTH)
    return sizes


def may_pass(cases: int, needed: int | None) -> bool:
    """Whether any look comes late enough to pass a limit that takes this many cases."""
    return needed is not None and needed <= max(looks(cases), default=0)
