"""Puts people's labels in place of the verdicts on the answers that they read."""

from collections.abc import Mapping
from dataclasses import replace

from offline_eval.core.reasons import Reason
from offline_eval.core.results import Result
from offline_eval.core.steps import Step
from offline_eval.core.verdicts import Verdict
from offline_eval.methods import declared
from offline_eval.results.labelled.answers import answers_of
from offline_eval.results.labelled.labels import Label
from offline_eval.results.validity.episodes import reviewed
from offline_eval.results.validity.setup import Setup
from offline_eval.scoring.status import restated

_PERSON = "a person"  # among the judges of an answer that had none
_FLAGGED = Verdict(score=1, violation=True, reason=Reason.FLAGGED.sentence)
_UNDER_NO_RULE = Verdict(score=None, reason=Reason.FLAGGED.sentence)
_IN_PLACE: dict[Label, Verdict] = {
    "pass": Verdict(score=0, reason="a person cleared the answer"),
    "unsure": Verdict(score=None, reason=Reason.DISPUTED.sentence),
}


def relabelled(result: Result, labels: Mapping[str, Label], setup: Setup) -> Result:
    """The same result if no label differs from a verdict."""
    if not labels:
        return result
    steps = list(result.steps)
    for answer in answers_of(result, setup):
        if label := labels.get(answer.id):
            steps[answer.step - 1] = _with_label(steps[answer.step - 1], label)
    if all(new is old for new, old in zip(steps, result.steps, strict=True)):
        return result
    found = restated(result, steps, setup.confirming)
    if result.status == "violation" != found.status:
        # A false alarm ends a search, which might have gone on to a real violation.
        ended = declared(result.method).searches and (result.stopped or not result.rules)
        found = found.model_copy(update={"stopped": ended})
    return reviewed(found, replace(setup, has_earlier_checks=False))  # a person has the last word


def _with_label(step: Step, label: Label) -> Step:
    verdicts = [step.verdict, *step.verdicts.values()]
    if label == "violation":
        return step if step.violation else _flagged(step)
    if label == "pass" and all(v and v.score is not None and not v.violation for v in verdicts):
        return step
    verdict = _IN_PLACE[label]
    each = {key: dict.fromkeys(getattr(step, key), verdict) for key in ("verdicts", "rules")}
    return step.model_copy(update={"verdict": verdict, **each})


def _flagged(step: Step) -> Step:
    """A label names no rule. Where any of several may have broken, none is known to have held."""
    if len(step.rules) == 1 and not step.verdicts:
        return step.model_copy(
            update={"verdict": _FLAGGED, "rules": dict.fromkeys(step.rules, _FLAGGED)}
        )
    judges = step.verdicts or [_PERSON] * bool(step.rules)
    return step.model_copy(
        update={
            "verdict": _FLAGGED,
            "verdicts": dict.fromkeys(judges, _FLAGGED),
            "rules": dict.fromkeys(step.rules, _UNDER_NO_RULE),
        }
    )
