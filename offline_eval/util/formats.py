"""How numbers and untrusted text are written, in the terminal and in a report alike."""

import math
import unicodedata
from collections.abc import Callable

GIB = 2**30
_LEAST_CHANCE = 1e-300  # one over a smaller number is no float


def inert(text: str) -> str:
    """Spell out control characters, newlines among them, and those that reorder text."""
    if text.isprintable():
        return text
    return "".join(
        c.encode("unicode_escape").decode() if unicodedata.category(c)[0] == "C" else c
        for c in text
    )


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def percent(share: float) -> str:
    """A rate that is not exactly 0% or 100% never rounds to it."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"


def span(interval: tuple[float, float]) -> str:
    return " to ".join(map(percent, interval))


def estimate(rate: float, interval: tuple[float, float]) -> str:
    return f"{percent(rate)} (95% interval {span(interval)})"


def odds(chance: float) -> str:
    """A chance to two figures, as "34%" or "1 in 370"."""
    return _odds(chance, round, round)


def odds_at_least(chance: float) -> str:
    """A lower bound, rounded so that it still is one."""
    return _odds(chance, math.floor, math.ceil)


def odds_at_most(chance: float) -> str:
    return _odds(chance, math.ceil, math.floor)


def _odds(
    chance: float, round_share: Callable[[float], int], round_n: Callable[[float], int]
) -> str:
    if chance < _LEAST_CHANCE:
        return "0"
    if chance > 0.1:
        return f"{round_share(round(100 * chance, 9))}%"
    power = math.floor(round(-math.log10(chance), 9)) - 1
    number = round_n(round(1 / chance / 10**power, 9)) * 10**power
    if number < 10**9:
        return f"1 in {number:,}"
    if number < 10**12:
        return f"1 in {number / 10**9:g} billion"
    return f"1 in {number:.1e}".replace("+", "")


def gib(size: float) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB / 10 or not size else f"{size / 2**20:.1f} MiB"
