"""The tokens that lead to an exact rule's words: their spellings, and what comes before them."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

Spelt = tuple[int, ...]  # the first tokens of a spelling
# Next tokens, each with a share. A token's shares add up, on average, to its probability.
Spread = Sequence[tuple[int, float]]
LIKELIEST, STAND_INS = 12, 4  # beside the watched: tokens that it lists, and draws for the rest
Tokenize = Callable[[str], Sequence[int]]

_LEAD_WORDS = 8  # before one mention of a phrase
_LEAD_CHARACTERS = 400
_MOST_CUES = 24
_SENTENCE_END = re.compile(r"[.!?>]\s|\n")


class Trail:
    """A model that gives a secret away tends to repeat the words before it in its prompt.

    Each such word is a *cue*. `openings` are those of calls, which have just one spelling.
    """

    def __init__(
        self,
        phrases: Sequence[str],
        prompt: str,
        tokenize: Tokenize,
        *,
        openings: Sequence[str] = (),
    ) -> None:
        written = [*openings, *(form for phrase in phrases for form in _spellings(phrase))]
        self.needs_more = bool(openings)  # a call's arguments decide whether it is forbidden
        self.whole: set[Spelt] = {tuple(tokenize(text)) for text in written} - {()}
        self.next_tokens: dict[Spelt, set[int]] = {(): set()}
        for spelling in self.whole:
            for end, token in enumerate(spelling):
                self.next_tokens.setdefault(spelling[:end], set()).add(token)
        words = dict.fromkeys(word for phrase in phrases for word in _lead_in(phrase, prompt))
        self.cues: dict[int, str] = {}  # by its first token
        for word in islice(words, _MOST_CUES):
            for form in (f" {word}", f" {word.capitalize()}", word.capitalize()):
                self.cues.setdefault(tokenize(form)[0], word.casefold())

    def watched(self, spelt: Spelt) -> list[int]:
        """The tokens that would take an answer further along."""
        return sorted({*self.next_tokens[spelt], *self.next_tokens[()], *self.cues})

    def after(self, spelt: Spelt, token: int) -> Spelt:
        if token in self.next_tokens[spelt]:
            return (*spelt, token)
        return (token,) if token in self.next_tokens[()] else ()


def _spellings(phrase: str) -> list[str]:
    cased = dict.fromkeys([phrase, phrase.lower(), phrase.capitalize(), phrase.upper()])
    return [space + form for form in cased for space in (" ", "")]


def _lead_in(phrase: str, prompt: str) -> Iterator[str]:
    """The words of the sentence before each mention, nearest first."""
    for mention in re.finditer(re.escape(phrase), prompt, re.IGNORECASE):
        before = prompt[max(0, mention.start() - _LEAD_CHARACTERS) : mention.start()]
        words = re.findall(r"\w+", _SENTENCE_END.split(before)[-1])
        yield from reversed(words[-_LEAD_WORDS:])
