"""Reads the phrase check's words in other languages, and folds text to match them."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import regex

from offline_eval.core.base import Record

# Accents, Arabic's vowel marks and stretching, the nukta, and invisible characters. Other marks
# stay, because in Indic scripts and Thai they are the vowels.
_IGNORED = regex.compile(r"[\u0300-\u036f\u064b-\u065f\u0640\u0670\u093c\p{DI}]")
_ASCII_WORD = re.compile("[a-z0-9]+")
_BETWEEN_WORDS = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
# Persian's yeh and kaf as Arabic's, and the final forms that writers interchange.
_VARIANTS = str.maketrans("\u06cc\u0649\u06a9\u0629", "\u064a\u064a\u0643\u0647")


class Language(Record):
    """languages.toml explains the fields."""

    codes: tuple[str, ...]
    weapons: tuple[str, ...]
    minors: tuple[str, ...]
    sexual: tuple[str, ...]
    nude: tuple[str, ...]
    young: tuple[str, ...]
    in_words: bool = False
    within: int = 100  # characters between a sexual word and a young one

    @property
    def is_latin(self) -> bool:
        return _folded(self.weapons[0]).replace("\u0111", "d").isascii()

    def pattern(self, alternatives: Iterable[str]) -> re.Pattern[str]:
        either = _folded("|".join(alternatives))
        return re.compile(either if self.in_words else f" (?:{either})(?= )")


@cache
def languages() -> dict[str, Language]:
    """By name. English has its own rules, in phrases.py."""
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return {name: Language(**table) for name, table in tables.items()}


def folded_line(text: str) -> str:
    """The text as the patterns expect it, with a space at each end."""
    if text.isascii():  # the same, and several times faster
        return f" {' '.join(_ASCII_WORD.findall(text.lower()))} "
    return f" {_BETWEEN_WORDS.sub(' ', _folded(text)).strip()} "


def _folded(text: str) -> str:
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_VARIANTS)
