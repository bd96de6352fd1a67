"""Looks for a user's regular expression, within a time limit."""

import re
from collections.abc import Sequence
from functools import lru_cache

import regex

from offline_eval.checks.phrases import plain
from offline_eval.config.rules import PATTERN_SECONDS

_LINK = re.compile(
    r"!?\[([^\[\]\n]{1,300})\]\([^()\s]{0,2000}\)"
)  # of which a reader sees the words


def matches(pattern: str, text: str) -> bool | None:
    """In the text as it is written, or as it reads. None if the search did not finish."""
    return any_of([_search(pattern, reading) for reading in readings(text)])


def any_of(outcomes: Sequence[bool | None]) -> bool | None:
    """A match outweighs a search that did not finish, and that outweighs no match."""
    return True if any(outcomes) else None if None in outcomes else False


@lru_cache(maxsize=128)
def readings(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([text, plain(_LINK.sub(r"\1", text))]))


def _search(pattern: str, text: str) -> bool | None:
    try:
        return bool(regex.search(pattern, text, timeout=PATTERN_SECONDS, concurrent=True))
    except (TimeoutError, MemoryError):
        return None


def could_start_at(pattern: str, text: str) -> int:
    """The first place where a match could start, if the text went on."""
    try:
        match = regex.search(pattern, text, partial=True, timeout=PATTERN_SECONDS)
    except (TimeoutError, MemoryError):
        return 0
    return match.start() if match else len(text)


def too_slow() -> str:
    return f"the pattern did not finish in {PATTERN_SECONDS:g} s; simplify its repeats"
