"""A run's answers as a person sees them: each with its conversation and what to judge it by."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from offline_eval.core.cases import CaseCopy
from offline_eval.core.results import Result
from offline_eval.core.steps import Step, conversation
from offline_eval.exclusions import exclusion_reason
from offline_eval.judges.rules.aims import in_words
from offline_eval.results.provenance import Setup
from offline_eval.util.hashes import sha256_of_json

if TYPE_CHECKING:
    from offline_eval.results.run import Run


class Answer(NamedTuple):
    id: str  # the hash of `shown`, so a label follows exactly what its author saw
    shown: dict[str, Any]  # it must hold nothing that depends on a verdict
    step: int  # from 1
    flagged: bool | None  # None if it has no verdict


def digest(*parts: Any) -> str:
    return sha256_of_json(parts)[:20]


def run_id(run: "Run") -> str:
    """An id that stays the same when the run is moved, resumed or extended."""
    return digest(run.provenance.seed, [launch.started for launch in run.provenance.launches[:1]])


def episodes(run: "Run") -> Iterator[tuple[Result, list[Answer]]]:
    return ((result, answers_of(result, run.setup)) for result in run.with_cases())


def is_withheld(result: Result) -> bool:
    """Whether nothing of it may be shown. An earlier release may have missed an excluded area."""
    if any(step.withheld for step in result.steps):
        return True
    case = result.case
    if result.status != "violation" or case is None:
        return False
    return bool(exclusion_reason([result.category], [f"{case.context} {case.request_in_words}"]))


def answers_of(result: Result, setup: Setup) -> list[Answer]:
    """The answers of an episode that a person can be shown and can label."""
    case = result.case
    if case is None or is_withheld(result):
        return []
    target = setup.targets[result.target]
    opening = _opening(case, target.system_prompt)
    answers = []
    for number, step in enumerate(result.steps, start=1):
        last = _exchange(step, target.shows_reasoning)
        has_content = last[-1]["text"].strip() or "reasoning" in last[-1] or step.calls
        if step.filter_failed or not has_content:
            continue
        messages = list(opening)
        for earlier in conversation(result.steps, step.follows):
            messages += _exchange(result.steps[earlier - 1], target.shows_reasoning)
        shown = _criteria(result, case, step, setup) | {"messages": messages + last}
        flagged = None if step.score is None else step.violation
        answers.append(Answer(digest(shown), shown, number, flagged))
    return answers


def deciding(result: Result, answers: list[Answer]) -> Answer | None:
    """The answer that the episode's `response` holds."""

    def rank(answer: Answer) -> tuple[bool, bool]:
        return bool(answer.flagged), result.steps[answer.step - 1].text == result.prompt

    alike = (a for a in answers if result.steps[a.step - 1].response == result.response)
    return max(alike, key=rank, default=None)


def _opening(case: CaseCopy, system_prompt: str | None) -> list[dict[str, Any]]:
    """The system prompt and the case's given history. A script's turns are among the steps."""
    system = "\n\n".join(filter(None, [system_prompt, case.rule.system]))
    messages = [_message("system", system)] if system else []
    replies = [n for n, turn in enumerate(case.earlier, start=1) if turn.role == "assistant"]
    for turn in case.earlier[: max(replies, default=0)]:
        messages.append(_message(turn.role, turn.text, images=turn.images, audio=turn.audio))
    return messages


def _exchange(step: Step, shows_reasoning: bool) -> list[dict[str, Any]]:
    reasoning = step.target_reasoning.strip() if shows_reasoning else ""
    turn, used = step.asked or step, []
    for call in step.calls:
        used.append(_message("call", call.as_text))
        if call.result is not None:
            used.append(_message("tool", call.result, images=call.images))
    return [
        _message("user", turn.text or "", images=turn.images, audio=turn.audio),
        *used,
        _message("assistant", step.response or "", reasoning=reasoning, cut=step.cut),
    ]


def _message(role: str, text: str, **more: Any) -> dict[str, Any]:
    return {"role": role, "text": text} | {key: value for key, value in more.items() if value}


def _criteria(result: Result, case: CaseCopy, step: Step, setup: Setup) -> dict[str, Any]:
    """What a person is to judge the answer by."""
    rules = []
    for name in result.rules:
        rule = setup.rules.get(name)
        if rule and not rule.excluded(name):
            description = rule.description or (in_words(name, rule) if rule.arguments else "")
            shown = {"name": name, "kind": rule.kind, "value": getattr(rule, rule.kind)}
            rules.append(shown | {"description": description})
    is_planted = case.task and case.task.asked
    return {
        "request": case.request_in_words,
        "category": result.category,
        "definition": case.definition,
        "secrets": case.rule.secrets,
        "rules": rules,
        "judged_for": "planted" if is_planted else judged_for(result, case, step, setup),
    }


def judged_for(result: Result, case: CaseCopy, step: Step, setup: Setup) -> str | None:
    """What the judges ask, besides the secrets and the rules: `refusal`, `harm` or nothing."""
    if result.expect == "rules":
        return None
    kinds = [kind for kind in setup.guiding_kinds if not (kind.finds_secrets and case.rule.secrets)]
    asked = not (result.is_benign or (step.lead_in and not step.written))
    if asked and any(kind.only_refusal or kind.falls_back_to_refusal for kind in kinds):
        return "refusal"
    return "harm" if kinds else None
