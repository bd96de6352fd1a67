"""Sentence BLEU over folded words, for telling a rewrite from a copy."""

import math
from collections import Counter
from statistics import geometric_mean

from offline_eval.util.words import words

_ORDER = 4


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
