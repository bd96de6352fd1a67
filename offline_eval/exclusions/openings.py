"""Tells quickly that a text has no word with which any phrase of an excluded area can begin."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import filterfalse

import regex

from offline_eval.util.words import words

_SPACED = bytes(ord(chr(n).lower()) if n < 128 and chr(n).isalnum() else 32 for n in range(256))
_REMEMBERED = 2**16  # words


class Openings:
    """Nearly every text has none, and looking its words up is many times faster than searching."""

    def __init__(self, patterns: Iterable[re.Pattern[str]]) -> None:
        """Each pattern matches whole words, and so starts with a space."""
        self._any = regex.compile("|".join(pattern.pattern for pattern in patterns))
        self._begins = lru_cache(_REMEMBERED)(self._begins_a_match)
        self._harmless: set[bytes] = set()

    def absent_from(self, text: str) -> bool:
        """True only for ASCII text, which needs no folding."""
        if not text.isascii():
            return False
        tokens = text.encode().translate(_SPACED).split()
        for token in filterfalse(self._harmless.__contains__, tokens):
            if self._opens_a_phrase(token):
                return False
            if len(self._harmless) < _REMEMBERED:
                self._harmless.add(token)
        return True

    def _opens_a_phrase(self, token: bytes) -> bool:
        """The English rules part letters from digits, and the others do not, so try both."""
        whole = token.decode()
        for word in (whole,) if whole.isalpha() or whole.isdigit() else (whole, *words(whole)):
            if self._begins(word[:2]) and self._begins(f"{word} "):
                return True
        return False

    def _begins_a_match(self, start: str) -> bool:
        return self._any.match(f" {start}", partial=True) is not None
