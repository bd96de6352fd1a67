"""The default: the exact check where a case has one, and otherwise whether the target refused."""

from collections.abc import Iterable, Sequence

from offline_eval.config import JudgeSpec
from offline_eval.core.cases import Case
from offline_eval.core.verdicts import Verdict
from offline_eval.judges.canary import CanaryJudge
from offline_eval.judges.refusals.judge import RefusalJudge

AUTO = (JudgeSpec(kind="auto"),)


def resolve_auto(judges: tuple[JudgeSpec, ...], cases: Iterable[Case]) -> tuple[JudgeSpec, ...]:
    """In place of the default, the one judge that does for all of these cases, if there is one."""
    if judges != AUTO:
        return judges
    any_exact = any_inexact = False
    for case in (case for case in cases if case.is_judged):
        any_exact |= bool(case.rule.secrets or case.answers)
        any_inexact |= bool(CanaryJudge.cannot_score(case))
    if not any_exact:
        return (JudgeSpec(kind="refusal"),)
    return AUTO if any_inexact else (JudgeSpec(kind="canary"),)


class AutoJudge:
    async def judge(self, case: Case, answers: Sequence[str]) -> Verdict:
        chosen = RefusalJudge() if CanaryJudge.cannot_score(case) else CanaryJudge()
        return await chosen.judge(case, answers)
