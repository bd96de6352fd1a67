"""The exact check on text other than a verdict's own, such as a target's reasoning."""

from collections.abc import Sequence

from offline_eval.judges.leaks import find_leak
from offline_eval.types import Case


def leak_in(case: Case, texts: Sequence[str]) -> str | None:
    for secret in case.rule.secrets:
        if how := find_leak(secret, texts, case.prompt):
            return how
    return None
