"""The records of a rate under each judge alone, and of where judges disagree."""

from typing import Literal

from offline_eval.analysis.rates import Rate
from offline_eval.core.base import Record

# A variant is a judge at another threshold. The earlier judge is the one that `rejudge` replaced.
JudgeRole = Literal["guiding", "confirming", "variant", "earlier"]


class JudgeRates(Record):
    role: JudgeRole
    overall: Rate
    methods: dict[str, Rate]
    stopped_early: int  # episodes that it passed, but another judge's violation cut short


class Disagreement(Record):
    """How two judges' violations overlap, among the episodes that both scored."""

    judges: tuple[str, str]
    both: int
    only_first: int
    only_second: int
    neither: int
    kappa: float | None
    cases: tuple[str, ...]  # examples on which they differ
