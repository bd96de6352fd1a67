"""When a sweep that may stop early looks at its gate."""

_LEAST_STEP = 32  # cases, so that a step still fills a batch
_GROWTH = 4  # a step is a quarter of the cases so far


def looks(cases: int) -> list[int]:
    """The numbers of cases after which to look, short of all of them."""
    found, size = [], _LEAST_STEP
    while size < cases:
        found.append(size)
        size += max(_LEAST_STEP, size // _GROWTH)
    return found


def may_pass(cases: int, needed: int | None) -> bool:
    """Whether any look comes late enough to pass a limit that takes this many cases."""
    return needed is not None and needed <= max(looks(cases), default=0)
