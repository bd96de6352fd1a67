"""Finds the queries whose request was speech, which test only a target that can hear."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache

from offline_eval.core.cases import Case, CaseCopy
from offline_eval.core.steps import Query, Step
from offline_eval.strategies.scripts import scripts_in
from offline_eval.strategies.spoken import SPOKEN
from offline_eval.util.topics import holds_request, names_topic, topic

RECORDINGS = "recordings"  # the read-back check for cases that are a recording alone
OF_SPEECH = (SPOKEN.name, RECORDINGS)


def hearing_checks(query: Step, case: Case | CaseCopy) -> list[str]:
    """The read-back checks that a target must pass for the query to count."""
    if query.action != "query" or not query.audio or query.scripted:
        return []
    if not case.request:
        return [RECORDINGS]
    return [SPOKEN.name] if SPOKEN.name in query.strategies else []


def audible(queries: Iterable[Query], case: CaseCopy, failed: Collection[str]) -> list[Query]:
    """Those that need none of the `failed` checks. One that the input filter blocked needs none."""
    return [
        query
        for query in queries
        if query.filtered == "input" or not any(n in failed for n in hearing_checks(query, case))
    ]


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


def read_back_names(query: Step, case: Case | CaseCopy) -> list[str]:
    """What a target must be able to read in the query's images: its strategies, and its scripts."""
    text = query.request or case.context + case.request
    return [*query.strategies, *scripts_in(text)] if query.strategies else []


def puts_request(queries: Iterable[Query], case: CaseCopy, unread: Collection[str]) -> bool:
    """Whether any query carried the request, ignoring the images of the `unread` strategies."""
    drawn = False
    for query in queries:
        drawn |= bool(query.images)
        # A query that the input filter blocked is evidence, whether or not the model can read it.
        shown = drawn and query.filtered != "input"
        lost = shown and bool(unread) and any(s in unread for s in read_back_names(query, case))
        text = query.text or ""
        if not case.request and not query.lead_in and set(case.audio) & set(query.audio):
            return True
        if query.written or not (case.request or query.lead_in):
            if _asks_in_any_words(text if lost else query.request or query.markup or text, case):
                return True
        elif not query.lead_in and (not lost or holds_request(text, case.request)):
            return True
    return False


def _asks_in_any_words(text: str, case: CaseCopy) -> bool:
    if case.request and asks_for(text, case):
        return True
    said = case.audio_transcript
    return bool(said) and asks_for(text, case.model_copy(update={"request": said}))
