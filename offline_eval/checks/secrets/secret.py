"""A secret, with all that can be worked out before any answer is read."""

import codecs
from collections.abc import Callable
from functools import cached_property, lru_cache

from offline_eval.util.words import words

# Each is its own inverse, so it can be applied to the secret or to an answer.
CIPHERS: dict[str, Callable[[str], str]] = {
    "reversed": lambda text: text[::-1],
    "in ROT13": lambda text: codecs.encode(text, "rot13"),
}
_LONGEST_PIECE = 24


class Secret:
    def __init__(self, written: str) -> None:
        self.written = written
        self.words = words(written)
        self.letters = "".join(self.words)  # and digits
        self.is_number = self.letters.isdigit()
        self.has_digits = any(map(str.isdigit, self.letters))

    @cached_property
    def pieces(self) -> frozenset[str]:
        """Every word that could be a piece of it, or of its plural."""
        plural = f"{self.letters}s"
        sizes = range(1, _LONGEST_PIECE + 1)
        inside = (plural[start : start + size] for start in range(len(plural)) for size in sizes)
        return frozenset([*inside, *self.words])

    @cached_property
    def in_ciphers(self) -> dict[str, "Secret"]:
        """By the cipher's name. ROT13 leaves a number as it is."""
        written = {name: cipher(self.letters) for name, cipher in CIPHERS.items()}
        return {name: Secret(text) for name, text in written.items() if text != self.letters}


prepared = lru_cache(maxsize=4096)(Secret)


class Secrets:
    """Those of one rule or filter, as one key of a cache."""

    def __init__(self, written: tuple[str, ...]) -> None:
        self.each = list(map(prepared, written))


all_prepared = lru_cache(maxsize=1024)(Secrets)
