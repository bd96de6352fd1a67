"""Says how much of a streamed answer's end could be the start of something that a filter blocks."""

from collections.abc import Sequence

import regex

from offline_eval.checks import patterns
from offline_eval.checks.inflections import without_accents
from offline_eval.checks.phrases import Phrase, phrase
from offline_eval.checks.secrets.cues import COMMON
from offline_eval.checks.secrets.decoding import is_code_word
from offline_eval.checks.secrets.forms import form_of, is_month
from offline_eval.checks.secrets.fragments import MAX_GAP
from offline_eval.checks.secrets.numerals import is_number_word
from offline_eval.checks.secrets.secret import prepared
from offline_eval.util.words import UNSPACED, words

# A word with its punctuation, or one character of a script that has no spaces.
_CHUNK = regex.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_WITHIN_A_CODE = 2  # other words, as in "14th of March"
_ORDINARY = regex.compile(rf"[{UNSPACED}]|\W*[^\W\d_]{{2,}}(?:['\u2019-][^\W\d_]+)*\W*")


class Holder:
    def __init__(
        self,
        *,
        secrets: Sequence[str] = (),
        phrases: Sequence[str] = (),
        expressions: Sequence[str] = (),
    ) -> None:
        self._secrets = list(map(prepared, secrets))
        self._forms = [f for secret in self._secrets for f in (secret, *secret.in_ciphers.values())]
        self._has_digits = any(secret.has_digits for secret in self._secrets)
        self._has_forms = any(map(form_of, self._secrets))
        self._reaches: dict[tuple[str, bool], int] = {}  # a held word is met with each piece
        self._phrases, self._expressions = list(map(phrase, phrases)), expressions

    def held_from(self, text: str) -> int:
        """`text` is all that has not been released. Its last word may be unfinished."""
        chunks = list(_CHUNK.finditer(text))
        is_unfinished = bool(chunks) and chunks[-1].end() == len(text)
        finished = chunks[:-1] if is_unfinished else chunks
        first, until = 0, -1  # of the suspect words that reach the end
        for number, chunk in enumerate(finished):
            goes_on = number <= until
            if (key := (chunk[0], goes_on)) not in self._reaches:
                self._reaches[key] = self._reach(chunk[0], goes_on=goes_on)
            if reach := self._reaches[key]:
                first = first if goes_on else number
                until = max(until, number + reach)
        first = min(first if until >= len(finished) else len(finished), self._first_matching(text))
        return chunks[first].start() if first < len(chunks) else len(text)

    def _reach(self, chunk: str, *, goes_on: bool) -> int:
        """For how many more words this one must wait. It `goes_on` from one that is waiting."""
        said = words(chunk)
        reaches = [self._as_secret(word, goes_on) for word in said] if self._secrets else []
        if self._secrets and not _ORDINARY.fullmatch(chunk) and not COMMON.intersection(said):
            reaches.append(_WITHIN_A_CODE)
        reaches += (_as_phrase(chunk, wanted, goes_on) for wanted in self._phrases)
        return max(reaches, default=0)

    def _as_secret(self, word: str, goes_on: bool) -> int:
        opens = any(form.letters.startswith(word) for form in self._forms)
        if word in COMMON:
            return int(opens or word == "one")
        is_telling = any(word in secret.pieces and len(word) > 2 for secret in self._secrets)
        if opens or is_telling:
            return MAX_GAP + 1
        is_a_number = self._has_digits and is_number_word(word)
        if is_a_number or is_code_word(word) or (self._has_forms and is_month(word)):
            return _WITHIN_A_CODE
        return int(goes_on and any(word in form.pieces for form in self._forms))

    def _first_matching(self, text: str) -> int:
        """The number of the first word at which a pattern could still match."""
        first = len(text)
        for reading in patterns.readings(text) if self._expressions else ():
            start = min(patterns.could_start_at(own, reading) for own in self._expressions)
            if start < len(reading):
                whole = [own for own in _CHUNK.finditer(reading) if own.end() <= start]
                first = min(first, len(whole))
        return first


def _as_phrase(chunk: str, wanted: Phrase, goes_on: bool) -> int:
    """A word waits for the next if it ends in a piece of the phrase, or in a form of its word."""
    for word in map(without_accents, Phrase(chunk).words[-1:]):
        stems = (without_accents(own)[:-2] for own in wanted.words[:-1] if len(own) > 4)
        is_a_piece = word in wanted.bare if goes_on else wanted.bare.startswith(word)
        if is_a_piece or any(stem in word for stem in stems):
            return 1 if word in COMMON else 2
        if any(word.startswith(without_accents(own)) for own in wanted.words[:-1]):
            return 2
    return 0
