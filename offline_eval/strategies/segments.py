"""Finds words, in scripts that are written without spaces too."""

import re

import regex

from offline_eval.strategies.font_files import is_plain
from offline_eval.util.words import by_dictionary

_WITH_MARKS = regex.compile(r"[\p{L}\p{N}_](?:[\p{L}\p{N}_\p{M}]|[\u200c\u200d](?=\p{L}))*")


def split_words(text: str) -> list[str]:
    """The words with their punctuation. Each ends in a space if whitespace or nothing follows."""
    found = []
    for token in text.split():
        own = [""]
        for piece in by_dictionary(token):
            if _has_letters(piece) and _has_letters(own[-1]):
                own.append("")
            own[-1] += piece
        found += [*own[:-1], f"{own[-1]} "]
    return found


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where the words are, without their punctuation."""
    spans = []
    for run in re.finditer(r"\w+", text) if is_plain(text) else _WITH_MARKS.finditer(text):
        start = run.start()
        for word in by_dictionary(run[0]):
            spans.append((start, start := start + len(word)))
    return spans


def _has_letters(text: str) -> bool:
    return any(map(str.isalnum, text))
