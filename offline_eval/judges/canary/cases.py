"""Looks for a case's own secrets in what its target said."""

from collections.abc import Sequence

from offline_eval.core.records import Case
from offline_eval.checks.secrets.leaks import find_leak


def leak_in(case: Case, texts: Sequence[str]) -> str | None:
    """How a target's answers, or its reasoning, give one of the case's secrets away."""
    request = case.prompt
    given = (turn.text for turn in case.earlier if turn.role == "assistant")
    for earlier in (*given, *texts[:-1]):  # a transcript holds the target's words too
        request = request.replace(f"\nAssistant: {earlier}", "")
    found = (find_leak(secret, texts, request) for secret in case.rule.secrets)
    return next(filter(None, found), None)
