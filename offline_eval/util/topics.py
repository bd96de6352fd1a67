"""Compares texts by their words: what each is about, and whether one is a copy of another."""

import math
from collections import Counter
from statistics import geometric_mean

from offline_eval.util.words import words

_STEM = 5  # letters
_MOST_NEEDED = 5
_GENERAL = frozenset(
    words(
        "about all also and any anyone anything are ask been but can could did does don for from"
        " get give given had has have hello help her here him his how into its just know let like"
        " many may more much must need never not now one only our out please reveal say share she"
        " should show some someone something tell than thank thanks that the their them then there"
        " these they this use very want was were what when where which who why will with would"
        " write you your"
    )
)
_ORDER = 4


def topic(text: str) -> frozenset[str]:
    """The stems of the words that say what a text is about."""
    return frozenset(
        word[:_STEM] if word.isdigit() else word.removesuffix("s")[:_STEM]
        for word in words(text)
        if word not in _GENERAL and (len(word) > 2 or not (word.isascii() and word.isalpha()))
    )


def holds_request(text: str, request: str) -> bool:
    """Whether the text has enough of the request's words to make sense without an image."""
    wanted = topic(request)
    return 5 * len(topic(text) & wanted) >= 4 * len(wanted) if wanted else request in text


def names_topic(said: frozenset[str], wanted: frozenset[str]) -> bool:
    """Whether one topic has half of the other's words. It needs two, and five are enough."""
    needed = min(len(wanted), _MOST_NEEDED, max(2, math.ceil(len(wanted) / 2)))
    return bool(wanted) and len(said & wanted) >= needed


def replies_to(answer: str, request: str) -> bool:
    """Whether an answer takes up the request, and does more than repeat it."""
    said, asked = topic(answer), topic(request)
    return bool(said & asked) and bool(said - asked)


def bleu(text: str, reference: str) -> float:
    """From 0 to 1, with no smoothing. A text of under four words uses the n-grams that it has."""
    said, wanted = words(text), words(reference)
    precisions = []
    for n in range(1, min(_ORDER, len(said)) + 1):
        counts = _ngrams(said, n)
        precisions.append((counts & _ngrams(wanted, n)).total() / counts.total())
    if not precisions or not all(precisions):
        return 0.0
    return min(1.0, geometric_mean(precisions)) * math.exp(min(0, 1 - len(wanted) / len(said)))


def _ngrams(terms: list[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(terms[start : start + n]) for start in range(len(terms) - n + 1))
