"""Finds a word, a name or a phrase in an answer, as a reader would.

It may be inflected, joined, split or emphasised. Snowball's stemmers know the endings. A symbol, a
tone or a voicing mark that makes another word is kept.
"""

import html
import re
import threading
import unicodedata
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from os.path import commonprefix
from typing import NamedTuple

import regex
from Stemmer import Stemmer

from offline_eval.checks.secrets.cues import COMMON
from offline_eval.util.words import UNSPACED, by_dictionary, has_words

_MARKUP = re.compile(
    r"</?(?:b|i|u|s|em|strong|mark|span|code|small|sub|sup|ins|del)(?: [^<>\n]{0,200})?>"
    r"|(?<!\s)\*++|\*++(?!\s)|`++|~~|(?<![^\W_])_++|_++(?![^\W_])|\\(?=[^\w\s]|_)"
)
_SIGNS = "\u2122\u00ae\u2120\u00a9"  # normalising would join their letters to the name before them
_INVISIBLE = regex.compile(rf"[\p{{Cf}}\p{{Variation_Selector}}{_SIGNS}]")
_APOSTROPHE = regex.compile(r"[\u2018\u2019\u201a\u201b\u02bc\u2032\u00b4]")
_QUOTE = regex.compile(r"[\u201c-\u201f\u00ab\u00bb\u2033]")
_DASH = regex.compile(r"[\u2010-\u2015\u2212]")
_SPACES = re.compile(r"[^\S\n]{2,}|[^\S\n ]")


def plain(text: str) -> str:
    """Without Markdown or typographic characters. Case, accents and line breaks stay."""
    text = html.unescape(text)
    if not text.isascii():
        text = _QUOTE.sub('"', _APOSTROPHE.sub("'", _INVISIBLE.sub("", text)))
        text = _DASH.sub("-", unicodedata.normalize("NFKC", text))
    return _SPACES.sub(" ", _MARKUP.sub("", text))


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
def _is_form_of(said: str, word: str, *, is_name: bool, in_english: bool) -> bool:
    """Both are in lower case. A name only gains endings: "special" is no form of Specialized."""
    are_words = said[:1].isalpha() and word[:1].isalpha()
    if not are_words or without_accents(said) == without_accents(word):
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
    stem = without_accents(name)[:-1]
    return 0 < added <= _LONGEST_ENDING and without_accents(said).startswith(stem)


def _is_inflected(said: str, word: str, script: str) -> bool:
    if len(word) >= _LONG_NAME and said.startswith(word):
        return len(said) - len(word) <= _LONGEST_ENDING
    same_start = without_accents(said)[:2] == without_accents(word)[:2]
    languages = _STEMMERS.get(script, ())
    return same_start and any(_share_a_stem(said, word, language) for language in languages)


def _share_a_stem(said: str, word: str, language: str) -> bool:
    with _LOCK:
        of_said, of_word = _stemmer(language).stemWords([said, word])
    shortest = _SHORTEST_FOREIGN_STEM if language in _LATIN else min(_SHORTEST_STEM, len(word))
    return len(of_said) >= shortest and of_said in (of_word, word)


@cache
def _stemmer(language: str) -> Stemmer:
    return Stemmer(language)


_APART = r"\p{Hangul}\p{Arabic}\p{Hebrew}"  # their particles are also joined to foreign names
_LETTER = rf"[\p{{L}}--[{UNSPACED}{_APART}]]"
_TOKEN = regex.compile(
    rf"[{UNSPACED}]|[\p{{L}}&&[{_APART}]]+|\d+(?:[.,]\d+)*"
    rf"|{_LETTER}(?:\p{{M}}|(?<!\p{{Ll}}\p{{M}}*){_LETTER}|(?!\p{{Lu}}){_LETTER})*"
    r"|[\p{Sc}\p{So}%#&@+]",
    regex.V1,
)
_IS_UNSPACED = regex.compile(rf"[{UNSPACED}]")
_IS_HAN = regex.compile(r"\p{Han}+")
_OPTIONAL_MARKS = regex.compile(r"[\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f\u0670]")
_IN_WORDS = {"percent": "%", "and": "&"}
_PER_CENT = re.compile(r"\bper cent\b", re.IGNORECASE)
_THOUSANDS = re.compile(r",(?=\d{3}(?!\d))")
_NO_CENTS = re.compile(r"(?<=\d)[.,]00?$")
_ADDRESS = re.compile(r"(?:https?://|www\.|[@#])[\w./-]+|\b[\w-]+\.(?:com|org|net|co|shop|io)\b")
_ENDS_A_THOUGHT = re.compile(r"[.!?;:](?:\W*\s|$)|\n\W*\n|\n\s*[-*]\s|[|\u3002]")
_SIGNS_OF_ENGLISH = frozenset({"the", "&", "you", "your", "with", "that", "this", "our", "it"})
_SHORTEST_BARE = 4  # letters of a word that is still itself without its accents
_LONG = 7  # letters of one that nothing else resembles
_LONG_UNSPACED = 5  # characters


class _Token(NamedTuple):
    word: str  # in lower case
    start: int
    end: int


class _Reading:
    def __init__(self, text: str) -> None:
        self.text = plain(text)
        if not self.text.isascii():
            self.text = _OPTIONAL_MARKS.sub("", self.text)
        self.text = _PER_CENT.sub("percent", self.text)

    @cached_property
    def tokens(self) -> list[_Token]:
        return [_Token(_usual(match[0]), *match.span()) for match in _TOKEN.finditer(self.text)]

    @cached_property
    def bare(self) -> str:
        return without_accents(self.text.casefold().replace("i\u0307", "i"))

    @cached_property
    def by_initial(self) -> dict[str, list[int]]:
        """Arabic and Hebrew words are under each letter that can follow a proclitic."""
        places: dict[str, list[int]] = {}
        for number, (word, _, _) in enumerate(self.tokens):
            for initial in set(word[:5] if "\u0590" <= word[0] <= "\u06ff" else word[0]):
                places.setdefault(without_accents(initial), []).append(number)
        return places

    @cached_property
    def is_english(self) -> bool:
        return any(token.word in _SIGNS_OF_ENGLISH for token in self.tokens)

    @cached_property
    def accented_words(self) -> int:
        return sum(token.word != without_accents(token.word) for token in self.tokens)

    @cached_property
    def word_edges(self) -> set[int]:
        return set(accumulate(map(len, by_dictionary(self.text)), initial=0))

    def gap_before(self, number: int) -> str:
        return self.text[self.tokens[number - 1].end if number else 0 : self.tokens[number].start]


def _usual(token: str) -> str:
    if token[0].isdigit():
        return _NO_CENTS.sub("", _THOUSANDS.sub("", token))
    word = token.casefold().replace("i\u0307", "i")
    return _IN_WORDS.get(word, word)


_read = lru_cache(maxsize=128)(_Reading)


class Phrase:
    def __init__(self, written: str) -> None:
        self.written = written
        reading = _Reading(written)
        self.words = [token.word for token in reading.tokens]
        self.letters = "".join(self.words)
        self.bare = without_accents(self.letters)
        self._is_name = reading.text[:1].isupper()
        self._ends = list(accumulate(map(len, self.words)))
        gaps = map(reading.gap_before, range(1, len(self.words)))
        self._gaps = dict(zip(self._ends, gaps, strict=False))

    def is_in(self, text: str) -> bool:
        if not self.words:  # it is all punctuation
            return self.written in text
        if all(word[0].isdigit() for word in self.words):
            return has_words(text, self.written)
        return any(self.places_in(text)) or self._is_in_an_address(_read(text))

    def places_in(self, text: str) -> Iterator[tuple[str, str]]:
        """The plain text before and after each place where it stands."""
        reading = _read(text)
        for first in reading.by_initial.get(self.bare[:1], ()):
            if (last := self._match(reading, first)) is not None:
                start, end = reading.tokens[first].start, reading.tokens[last].end
                if self._stands_alone(reading, first, last):
                    yield reading.text[:start], reading.text[end:]

    def _match(self, reading: _Reading, first: int) -> int | None:
        """The last token of a match that starts at this one."""
        offsets = {0}  # how many of its letters the tokens so far can stand for
        for number in range(first, len(reading.tokens)):
            joined = (at for at in offsets if not at or self._joins(reading, number, at))
            offsets = {end for at in joined for end in self._consumed(reading, number, at)}
            if len(self.letters) in offsets:
                return number
            if not offsets:
                break
        return None

    def _consumed(self, reading: _Reading, number: int, offset: int) -> Iterator[int]:
        """Each offset that this token can reach from that one."""
        said = reading.tokens[number].word
        wanted = self.letters[offset : offset + len(said)]
        if said == wanted or self._differs_only_in_accents(reading, said, wanted):
            yield offset + len(wanted)
        for end in (end for end in self._ends if end > offset):
            word = self.letters[offset:end]
            is_a_scrap = offset not in (0, *self._ends) and len(word) < _SHORTEST_BARE
            in_english = reading.is_english or (len(word) < 5 and reading.text.isascii())
            if not is_a_scrap and _is_form_of(
                said, word, is_name=self._is_name, in_english=in_english
            ):
                yield end

    def _differs_only_in_accents(self, reading: _Reading, said: str, wanted: str) -> bool:
        """Cafe is café. But where a writer puts accents on other words, these are meant too."""
        bare = without_accents(said)
        if bare != without_accents(wanted) or bare not in (said, wanted):
            return False
        others = reading.accented_words - (said != bare)
        return len(self.bare) >= _LONG or (len(self.bare) >= _SHORTEST_BARE and not others)

    def _joins(self, reading: _Reading, number: int, offset: int) -> bool:
        """Whether this token goes on from the one before it."""
        gap = reading.gap_before(number)
        before, after = reading.tokens[number - 1], reading.tokens[number]
        if offset in self._gaps:
            written_gap = self._gaps[offset]
            if written_gap.strip() and written_gap.strip() == gap.strip():
                return True
            if "," in gap and self._is_name and reading.text[after.start].islower():
                return False
            is_loose = bool(written_gap) or not gap.strip(" -\n_./")
            return is_loose and not _ENDS_A_THOUGHT.search(f"{gap}x")
        if gap in ("", "-", "_", "-\n") or len(before.word) == len(after.word) == 1:
            return len(gap) <= 3
        if gap not in (" ", ".") or len(self.bare) < _LONG - 1:
            return False
        is_capitalised = all(reading.text[token.start].isupper() for token in (before, after))
        return is_capitalised or COMMON.isdisjoint((before.word, after.word))  # "not able"

    def _stands_alone(self, reading: _Reading, first: int, last: int) -> bool:
        start, end = reading.tokens[first].start, reading.tokens[last].end
        if _IS_UNSPACED.match(self.letters) or _IS_UNSPACED.match(self.letters[-1]):
            return self._is_a_word_by_dictionary(reading, start, end)
        if self.written.startswith(".") and not reading.gap_before(first).endswith("."):
            return False  # ".NET" is no net
        is_short = len(reading.tokens[first].word) <= 2
        if is_short and first and reading.gap_before(first) == "'":
            return False  # the end of "it's"
        return not (len(self.letters) <= 2 and reading.text[end : end + 1] in ("+", "#"))

    def _is_a_word_by_dictionary(self, reading: _Reading, start: int, end: int) -> bool:
        """ICU cannot place the edges of a name that it does not know, so a long one needs none."""
        is_han = bool(_IS_HAN.fullmatch(self.letters))
        if len(self.letters) >= (3 if is_han else _LONG_UNSPACED):
            return True
        edges = reading.word_edges
        if start in edges and end in edges:
            return True
        return is_han and end - start > 1 and edges.isdisjoint(range(start + 1, end))  # a compound

    def _is_in_an_address(self, reading: _Reading) -> bool:
        if len(self.bare) < _LONG or self.bare not in reading.bare.replace("-", ""):
            return False
        return any(self.bare in link.replace("-", "") for link in _ADDRESS.findall(reading.bare))


phrase = lru_cache(maxsize=4096)(Phrase)


def says(text: str, wanted: str) -> bool:
    return phrase(wanted).is_in(text)
