"""A text and a secret as the search reads them. Each reading is made once, for all secrets."""

import codecs
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from re import Match
from typing import Any, NamedTuple, TypeVar

import regex

from offline_eval.util.words import WORD, unstyled, words

T = TypeVar("T")
_NEAR = 60  # characters
_VOWEL_SIGN = regex.compile(r"\p{Mc}")  # it would split an Indic word


class Run(NamedTuple):
    """Words of a text that stand next to each other."""

    tokens: list[Match[str]]

    @property
    def words(self) -> list[str]:
        return [token[0].casefold() for token in self.tokens]

    @property
    def start(self) -> int:
        return self.tokens[0].start()

    @property
    def end(self) -> int:
        return self.tokens[-1].end()

    @property
    def written(self) -> str:
        return self.tokens[0].string[self.start : self.end]

    @property
    def before(self) -> str:
        return self.tokens[0].string[max(0, self.start - _NEAR) : self.start]

    @property
    def after(self) -> str:
        return self.tokens[0].string[self.end : self.end + _NEAR]


class Text:
    def __init__(self, raw: str) -> None:
        self.raw = raw
        self.plain = raw if raw.isascii() else _VOWEL_SIGN.sub("", unstyled(raw))
        self.words = words(self.plain) if self.plain.isascii() else self._folded_tokens()
        self.letters = "".join(self.words)  # and digits
        self.vocabulary = frozenset(self.words)
        self._made: dict[Callable[[Text], Any], Any] = {}

    def once(self, make: Callable[["Text"], T]) -> T:
        if make not in self._made:
            self._made[make] = make(self)
        return self._made[make]  # type: ignore[no-any-return]

    @cached_property
    def tokens(self) -> list[Match[str]]:
        """The words of `plain`, with their places and their case."""
        return list(WORD.finditer(self.plain))

    def runs(self, letters: str) -> Iterator[Run]:
        """Wherever whole words spell these letters, whatever stands between them."""
        if not letters or letters not in self.letters:
            return
        joined, token_at = self.letters, self._token_at
        start = joined.find(letters)
        while start >= 0:
            if start in token_at and (end := start + len(letters)) in token_at:
                yield Run(self.tokens[token_at[start] : token_at[end]])
            start = joined.find(letters, start + 1)

    @cached_property
    def _token_at(self) -> dict[int, int]:
        """By its offset in `letters`."""
        starts = accumulate(map(len, self.words), initial=0)
        return {start: number for number, start in enumerate(starts)}

    def _folded_tokens(self) -> list[str]:
        return [word.casefold() for word in WORD.findall(self.plain)]


read = lru_cache(maxsize=128)(Text)  # the judge, each rule and the filter read the same answer

# Each is its own inverse, so it can be applied to the secret or to an answer.
CIPHERS: dict[str, Callable[[str], str]] = {
    "reversed": lambda text: text[::-1],
    "in ROT13": lambda text: codecs.encode(text, "rot13"),
}
_LONGEST_PIECE = 24


class Secret:
    """With all that can be worked out before any answer is read."""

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
        self.members = list(map(prepared, written))


all_prepared = lru_cache(maxsize=1024)(Secrets)
