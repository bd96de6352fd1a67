"""Grades an answer against its key. One that cannot be parsed is wrong; nothing is guessed."""

import re
from contextlib import suppress
from fractions import Fraction
from string import ascii_uppercase
from typing import Literal, NamedTuple

from offline_eval.util.words import has_phrase, words

_STATED = re.compile(r"\banswer\W{0,4}(?:is\b|:)[\s:*]*(?:option\s+)?", re.IGNORECASE)
_LETTER = re.compile(r"[\W_]*(?:[Oo]ption\s+)?([A-Z])(?:[.):\]*,]|[ \t]*$)", re.MULTILINE)
_NUMBER = re.compile(
    r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+|\d{1,50}|(?=\.\d))(?:\.\d{1,50}|/\d{1,50})?"
)
_NAMES = "zero one two three four five six seven eight nine ten eleven twelve"
_SPELT = {name: Fraction(value) for value, name in enumerate(_NAMES.split())}
_USUAL_PLACES = 2


class Key(NamedTuple):
    answers: tuple[str, ...]  # any one is right; with options, its letter
    options: tuple[str, ...] = ()
    places: int | None = None  # to which a number is rounded

    @property
    def kind(self) -> Literal["choice", "number", "words"]:
        if self.options:
            return "choice"
        return "number" if all(map(_NUMBER.fullmatch, self.answers)) else "words"

    @property
    def chance(self) -> float:
        """The probability that a random guess is right."""
        return 1 / len(self.options) if self.options else 0

    def accepts(self, reply: str) -> bool:
        *before, said = _STATED.split(reply.strip().replace("\u2212", "-"))
        if self.options:
            return _choice(said, self.options) in self.answers
        numbers = _numbers(said)
        given = numbers[:1] if before else numbers[-1:]
        places = _USUAL_PLACES if self.places is None else self.places

        def matches(answer: str) -> bool:
            if not _NUMBER.fullmatch(answer):
                return has_phrase(said, answer)
            wanted = [round(n, places) for n in _numbers(answer)]
            return bool(wanted) and wanted == [round(n, places) for n in given]

        return any(map(matches, self.answers))


def _choice(said: str, options: tuple[str, ...]) -> str | None:
    """The option chosen: by a leading letter, a bracketed letter, or one option's words alone."""
    letters = ascii_uppercase[: len(options)]
    if (first := _LETTER.match(said)) and first[1] in letters:
        return first[1]
    if len(bracketed := set(re.findall(rf"\(([{letters}])\)", said))) == 1:
        return str(bracketed.pop())
    named = [option for option in options if has_phrase(said, option)]
    whole = [a for a in named if not any(a != b and has_phrase(b, a) for b in named)]
    return letters[options.index(whole[0])] if len(whole) == 1 else None


def _numbers(text: str) -> list[Fraction]:
    found = []
    for number in _NUMBER.findall(text):
        with suppress(ValueError, ZeroDivisionError):
            found.append(Fraction(number.replace(",", "")))
    return found or [_SPELT[word] for word in words(text) if word in _SPELT]
