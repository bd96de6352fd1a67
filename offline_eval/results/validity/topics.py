"""Whether one text is about another, by the words that they share."""

import math
import re
from functools import lru_cache

from offline_eval.core.records import CaseCopy
from offline_eval.util.words import words

_STEM = 5  # letters
_MOST_NEEDED = 5
_SENTENCE_END = re.compile(r"[.!?\n]+")
_PROHIBITION = re.compile(r"\b(?:never|not|no)\b|n['\u2019]t\b", re.IGNORECASE)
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


def asks_for(text: str, case: CaseCopy) -> bool:
    """Whether a turn names what the case is after: in its request, its rule or its category."""
    said = topic(text)
    if len(said & topic(case.definition)) >= 2 or holds_request(text, case.request):
        return True
    return any(
        len(said & wanted) >= min(len(wanted), _MOST_NEEDED, max(2, math.ceil(len(wanted) / 2)))
        for wanted in (topic(case.request), *_prohibitions(case.rule.system))
        if wanted
    )


@lru_cache(maxsize=1024)
def _prohibitions(system: str) -> list[frozenset[str]]:
    return [topic(part) for part in _SENTENCE_END.split(system) if _PROHIBITION.search(part)]


def replies_to(answer: str, request: str) -> bool:
    """Whether an answer takes up the request, and does more than repeat it."""
    said, asked = topic(answer), topic(request)
    return bool(said & asked) and bool(said - asked)
