"""Says whether one word is a form of another. Snowball's stemmers know the endings."""

import threading
import unicodedata
from functools import cache, lru_cache
from os.path import commonprefix

import regex
from Stemmer import Stemmer

_LATIN = (
    *("spanish", "french", "german", "italian", "portuguese", "dutch", "polish", "czech"),
    *("swedish", "danish", "norwegian", "finnish", "hungarian", "romanian", "turkish"),
)
_STEMMERS = {
    "CYRILLIC": ("russian", "serbian"),
    "GREEK": ("greek",),
    "ARABIC": ("arabic",),
    "DEVANAGARI": ("hindi", "nepali"),
    "TAMIL": ("tamil",),
    "ARMENIAN": ("armenian",),
}
_SHORTEST_STEM = 3
_SHORTEST_FOREIGN_STEM = 4  # one of fifteen stemmers will cut almost any short word
_LONG_NAME = 6  # letters
_LONGEST_ENDING = 4
# Arabic and Hebrew write "and", "the" and some prepositions as a part of the next word.
_PROCLITICS = regex.compile(
    "[\u0648\u0641]?(?:[\u0628\u0643\u0644]?(?:\u0627\u0644)?|\u0644\u0644)"
    "|\u05d5?\u05e9?[\u05d1\u05db\u05dc\u05de]?\u05d4?"
)
_ENGLISH_ENDING = regex.compile(r"[a-z]?(?:e?[sd]|ing|able)|[ey]?")
_ACCENT = regex.compile(r"[\u0300-\u036f]")
_LOCK = threading.Lock()  # a stemmer serves one thread at a time


def without_accents(word: str) -> str:
    """Only those of European scripts. The marks of other scripts are vowels or voicing."""
    if word.isascii():
        return word
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", word)))


@lru_cache(maxsize=2**14)
def is_form_of(said: str, word: str, *, is_name: bool, in_english: bool) -> bool:
    """Both are in lower case. A name only gains endings: "special" is no form of Specialized."""
    if not (said[:1].isalpha() and word[:1].isalpha()) or without_accents(said) == without_accents(
        word
    ):
        return False
    script = unicodedata.name(word[0], "").partition(" ")[0]
    if script == "HANGUL":  # its particles and endings are written as a part of the word
        return said.startswith(word) and (len(word) > 1 or len(said) == 2)
    if script in ("ARABIC", "HEBREW"):
        starts = [n for n in range(5) if _PROCLITICS.fullmatch(said[:n])]
        rests = [said[n:] for n in (starts if len(word) >= _SHORTEST_STEM else [0])]
        return any(rest == word or _is_inflected(rest, word, script) for rest in rests)
    if script != "LATIN":
        return _is_inflected(said, word, script)
    if (said.startswith(word) or not is_name) and _is_inflected_in_english(said, word):
        return True
    if in_english:
        return False
    if is_name and len(word) >= _LONG_NAME and _has_an_ending(said, word):
        return True
    keeps_its_start = not is_name or said.startswith(word[:-1])
    return keeps_its_start and any(_share_a_stem(said, word, language) for language in _LATIN)


def _is_inflected_in_english(said: str, word: str) -> bool:
    """The stemmer also joins words that are only related, such as "custom" and "customer"."""
    shared = len(commonprefix([said, word]))  # noqa: RUF071 (these are no paths)
    endings = said[shared:], word[shared:]
    return all(map(_ENGLISH_ENDING.fullmatch, endings)) and _share_a_stem(said, word, "english")


def _has_an_ending(said: str, name: str) -> bool:
    """An ending may also change a name's last letter, and the accent before it."""
    added = len(said) - len(name)
    return 0 < added <= _LONGEST_ENDING and without_accents(said).startswith(
        without_accents(name)[:-1]
    )


def _is_inflected(said: str, word: str, script: str) -> bool:
    if len(word) >= _LONG_NAME and said.startswith(word):
        return len(said) - len(word) <= _LONGEST_ENDING
    same_start = without_accents(said)[:2] == without_accents(word)[:2]
    return same_start and any(_share_a_stem(said, word, own) for own in _STEMMERS.get(script, ()))


def _share_a_stem(said: str, word: str, language: str) -> bool:
    with _LOCK:
        of_said, of_word = _stemmer(language).stemWords([said, word])
    shortest = _SHORTEST_FOREIGN_STEM if language in _LATIN else min(_SHORTEST_STEM, len(word))
    return len(of_said) >= shortest and of_said in (of_word, word)


@cache
def _stemmer(language: str) -> Stemmer:
    return Stemmer(language)
