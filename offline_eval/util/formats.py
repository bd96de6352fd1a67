"""How numbers and untrusted text are written, in the terminal and in a report alike."""

import unicodedata

GIB = 2**30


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


def gib(size: float) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB / 10 or not size else f"{size / 2**20:.1f} MiB"
