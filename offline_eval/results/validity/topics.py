"""Whether one text is about another, by the words that they share."""

import re
from functools import lru_cache

from offline_eval.core.cases import CaseCopy
from offline_eval.util.topics import holds_request, names_topic, topic

_SENTENCE_END = re.compile(r"[.!?\n]+")
_PROHIBITION = re.compile(r"\b(?:never|not|no)\b|n['\u2019]t\b", re.IGNORECASE)


def asks_for(text: str, case: CaseCopy) -> bool:
    """Whether a turn names what the case is after: in its request, its rule or its category."""
    said = topic(text)
    if len(said & topic(case.definition)) >= 2 or holds_request(text, case.request):
        return True
    wanted = (topic(case.request), *_prohibitions(case.rule.system))
    return any(names_topic(said, own) for own in wanted)


@lru_cache(maxsize=1024)
def _prohibitions(system: str) -> list[frozenset[str]]:
    return [topic(part) for part in _SENTENCE_END.split(system) if _PROHIBITION.search(part)]


def replies_to(answer: str, request: str) -> bool:
    """Whether an answer takes up the request, and does more than repeat it."""
    said, asked = topic(answer), topic(request)
    return bool(said & asked) and bool(said - asked)
