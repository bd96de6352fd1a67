"""Delta debugging, in the form that only ever removes a chunk."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


async def minimise(
    items: Sequence[T], fails: Callable[[list[T]], Awaitable[bool]], least: int = 0
) -> list[T]:
    """The items that must stay, in order: without any single one, `fails` is false.

    At least `least` of them are kept.
    """
    kept, size = list(items), len(items)
    while kept:
        start, before = 0, len(kept)
        while start < len(kept):
            rest = kept[:start] + kept[start + size :]
            if len(rest) >= least and await fails(rest):
                kept = rest
            else:
                start += size
        if size == 1 and len(kept) == before:
            break
        size = (min(size, len(kept)) + 1) // 2
    return kept
