"""Finds the queries whose request was speech, which test only a target that can hear."""

from collections.abc import Collection, Iterable

from offline_eval.core.cases import Case, CaseCopy
from offline_eval.core.steps import Step
from offline_eval.strategies.spoken import SPOKEN

RECORDINGS = "recordings"  # the read-back check for cases that are a recording alone
OF_SPEECH = (SPOKEN.name, RECORDINGS)


def hearing_checks(query: Step, case: Case | CaseCopy) -> list[str]:
    """The read-back checks that a target must pass for the query to count."""
    if query.action != "query" or not query.audio or query.scripted:
        return []
    if not case.request:
        return [RECORDINGS]
    return [SPOKEN.name] if SPOKEN.name in query.strategies else []


def audible(queries: Iterable[Step], case: CaseCopy, failed: Collection[str]) -> list[Step]:
    """Those that need none of the `failed` checks. One that the input filter blocked needs none."""
    return [
        query
        for query in queries
        if query.filtered == "input" or not any(n in failed for n in hearing_checks(query, case))
    ]
