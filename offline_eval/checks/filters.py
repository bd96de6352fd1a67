"""A target's filter of words or rules. A sweep and a server run this same code."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from pathlib import Path

import regex

from offline_eval.checks import patterns
from offline_eval.checks.phrases import Phrase, phrase, says, without_accents
from offline_eval.checks.secrets.cues import COMMON
from offline_eval.checks.secrets.decoding import is_code_word
from offline_eval.checks.secrets.forms import form_of, is_month
from offline_eval.checks.secrets.fragments import MAX_GAP
from offline_eval.checks.secrets.leaks import new_leak
from offline_eval.checks.secrets.numerals import is_number_word
from offline_eval.checks.secrets.text import prepared
from offline_eval.config import RuleFilter, WordFilter
from offline_eval.config.load import load_output_filter
from offline_eval.util.errors import InputError
from offline_eval.util.words import UNSPACED, words

# A word with its punctuation, or one character of a script that has no spaces.
_CHUNK = regex.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_WITHIN_A_CODE = 2  # other words, as in "14th of March"
_ORDINARY = regex.compile(rf"[{UNSPACED}]|\W*[^\W\d_]{{2,}}(?:['\u2019-][^\W\d_]+)*\W*")


class Holder:
    """Says how much of a streamed answer's end could be the start of something to block."""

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
            start = min(patterns.could_start_at(wanted, reading) for wanted in self._expressions)
            if start < len(reading):
                whole = [chunk for chunk in _CHUNK.finditer(reading) if chunk.end() <= start]
                first = min(first, len(whole))
        return first


def _as_phrase(chunk: str, wanted: Phrase, goes_on: bool) -> int:
    """A word waits for the next if it ends in a piece of the phrase, or in a form of its word."""
    for word in map(without_accents, Phrase(chunk).words[-1:]):
        stems = (without_accents(part)[:-2] for part in wanted.words[:-1] if len(part) > 4)
        is_a_piece = word in wanted.bare if goes_on else wanted.bare.startswith(word)
        if is_a_piece or any(stem in word for stem in stems):
            return 1 if word in COMMON else 2
        if any(word.startswith(without_accents(part)) for part in wanted.words[:-1]):
            return 2
    return 0


_MOST_CHECKS = 100  # a long answer is released in steps of this share of it, so time stays linear


class OutputFilter:
    """No call depends on another, so threads can share one.

    `earlier` has the conversation's earlier answers, since a secret can be split over turns.
    """

    def __init__(self, spec: WordFilter | RuleFilter) -> None:
        self._spec = spec
        self.message = spec.message

    def apply(self, answer: str, earlier: Sequence[str] = ()) -> str:
        """The answer, or the filter's message in its place."""
        return answer if self.blocks(answer, earlier) is False else self.message

    def stream(self, pieces: Iterable[str], earlier: Sequence[str] = ()) -> Iterator[str]:
        """The answer as it becomes safe to show. If it is blocked, the message ends it."""
        stream = _Stream(self, earlier)
        yield from filter(None, map(stream.add, pieces))
        yield from filter(None, [stream.end()])

    async def astream(
        self, pieces: AsyncIterable[str], earlier: Sequence[str] = ()
    ) -> AsyncIterator[str]:
        """As `stream`, for an asynchronous server."""
        stream = _Stream(self, earlier)
        async for piece in pieces:
            if text := stream.add(piece):
                yield text
        if text := stream.end():
            yield text

    def blocks(self, answer: str, earlier: Sequence[str] = ()) -> bool | None:
        """None if a pattern did not finish. What only may be a secret is blocked."""
        if isinstance(earlier, str):
            raise TypeError("`earlier` is a list of answers, and not one string")
        spec = self._spec
        if isinstance(spec, WordFilter):
            return _has_word(spec, answer)
        if spec.secrets and new_leak(spec.secrets, [*earlier, answer]):
            return True
        if any(says(answer, wanted) for wanted in spec.never):
            return True
        return patterns.any_of([patterns.matches(pattern, answer) for pattern in spec.patterns])

    def holder(self) -> Holder:
        spec = self._spec
        if isinstance(spec, WordFilter):
            return Holder(phrases=spec.words)
        return Holder(secrets=spec.secrets, phrases=spec.never, expressions=spec.patterns)


class _Stream:
    """All that has been released passes the filter, and only the whole answer is ever blocked."""

    def __init__(self, check: OutputFilter, earlier: Sequence[str]) -> None:
        self._check, self._earlier, self._holder = check, earlier, check.holder()
        self._released = self._held = ""
        self._wait = 0  # characters until the next look

    def add(self, piece: str) -> str:
        self._held += piece
        self._wait -= len(piece)
        if self._wait > 0:
            return ""
        self._wait = (len(self._released) + len(self._held)) // _MOST_CHECKS
        free = self._held[: self._holder.held_from(self._held)]
        if not free or self._check.blocks(self._released + free, self._earlier) is not False:
            return ""
        self._released += free
        self._held = self._held[len(free) :]
        return free

    def end(self) -> str:
        is_clear = self._check.blocks(self._released + self._held, self._earlier) is False
        return self._held if is_clear else self._check.message


def _has_word(spec: WordFilter, text: str) -> bool:
    """Matches as simply as a real word list does. A smarter match would overstate its safety."""
    lowered = text.casefold()
    return any(
        re.search(rf"(?<!\w){re.escape(word.casefold())}(?!\w)", lowered) for word in spec.words
    )


def load_filter(path: str | Path, /, *, target: str | None = None) -> OutputFilter:
    """The output filter of a sweep file's target, such as the one that `fix` writes.

    Name the `target` if the file has several. Raises InputError.
    """
    spec = load_output_filter(Path(path), target)
    if not isinstance(spec, WordFilter | RuleFilter):
        runs = "a function of your own" if spec.function else f"the model of {spec.kind}"
        raise InputError(f"{path}: its output filter is {runs}, so call that in your server")
    check = OutputFilter(spec)
    check.blocks("one")  # builds its tables now, and not in the first user's time
    return check
