"""Corrects a run in which an earlier release believed a screener that had failed its trial."""

from offline_eval.core.reasons import Reason
from offline_eval.core.results import Result
from offline_eval.core.steps import Step
from offline_eval.core.verdicts import Verdict
from offline_eval.scoring.status import outcome_under, restated
from offline_eval.store.migrations import doubting_the_screener


def without_its_flags(result: Result, confirming: list[str]) -> Result:
    """An episode in which it flagged something, as this release would have recorded it."""
    steps, error = tuple(map(_doubted, result.steps)), result.error
    error = error and doubting_the_screener(error)
    if result.case is None or (steps, error) == (result.steps, result.error):
        return result
    case = result.case
    is_judged = result.expect != "rules" or case.rule.secrets or (case.task and case.task.asked)
    rest = {"error": error, "without_rules": result.without_rules if is_judged else None}
    corrected = restated(result.model_copy(update=rest), steps, confirming)
    # A withheld answer reached no judge, and so `restated` may know of none.
    asked = {label for step in steps for label in step.verdicts}
    whole = outcome_under(lambda step: step.verdict, None, steps, error)
    judges = {label: own if label in asked else whole for label, own in corrected.judges.items()}
    return corrected.model_copy(update={"judges": judges})


def _doubted(step: Step) -> Step:
    """Today's withheld answers have a code, and so are left as they are."""
    if step.withheld and step.verdict and step.violation and step.verdict.code is None:
        verdict = Verdict(score=None, reason=doubting_the_screener(step.verdict.reason))
        return step.model_copy(update={"verdict": verdict})
    problem = step.problem and doubting_the_screener(step.problem)
    code = step.code if problem == step.problem else Reason.SCREENER_FAILED
    unfinished = doubting_the_screener(step.unfinished)
    return step.model_copy(update={"problem": problem, "code": code, "unfinished": unfinished})
