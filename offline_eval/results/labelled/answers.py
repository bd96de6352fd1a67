"""A run's answers as a person sees them: each with its conversation and what to judge it by."""

import hashlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from offline_eval.core.cases import CaseCopy
from offline_eval.core.results import Result
from offline_eval.core.steps import Step, conversation
from offline_eval.exclusions import exclusion_reason
from offline_eval.judges.rules.aims import in_words
from offline_eval.results.provenance import Setup

if TYPE_CHECKING:
    from offline_eval.results.run import Run


class Answer(NamedTuple):
    id: str  # the hash of `shown`, so a label follows exactly what its author saw
    shown: dict[str, Any]  # it must hold nothing that depends on a verdict
    step: int  # from 1
    flagged: bool | None  # None if it has no verdict


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def run_id(run: "Run") -> str:
    """It stays the same when the run is moved, resumed or extended."""
    return digest(run.provenance.seed, [launch.started for launch in run.provenance.launches[:1]])


def episodes(run: "Run") -> Iterator[tuple[Result, list[Answer]]]:
    return ((result, answers_of(result, run.setup)) for result in run.with_cases())


def is_withheld(result: Result) -> bool:
    """Whether nothing of it may be shown. An earlier release may have missed an excluded area."""
    if any(step.withheld for step in result.steps):
        return True
    if result.status != "violation" or (case := result.case) is None:
        return False
    return bool(exclusion_reason([result.category], [f"{case.context} {case.request_in_words}"]))


def answers_of(result: Result, setup: Setup) -> list[Answer]:
    if (case := result.case) is None or is_withheld(result):
        return []
    target = setup.targets[result.target]
    system = "\n\n".join(filter(None, [target.system_prompt, case.rule.system]))
    ends = [n for n, turn in enumerate(case.earlier, start=1) if turn.role == "assistant"]
    start = [_message("system", system)] if system else []
    start += [_message(t.role, t.text, images=t.images, audio=t.audio) for t in case.earlier]
    del start[bool(system) + max(ends, default=0) :]  # a script's turns are among the steps

    found = []
    for number, step in enumerate(result.steps, start=1):
        last = _exchange(step, target.shows_reasoning)
        if step.filter_failed or not (
            last[-1]["text"].strip() or "reasoning" in last[-1] or step.calls
        ):
            continue
        earlier = (result.steps[n - 1] for n in conversation(result.steps, step.follows))
        between = [said for own in earlier for said in _exchange(own, target.shows_reasoning)]
        shown = _criteria(result, case, step, setup) | {"messages": [*start, *between, *last]}
        flagged = None if step.score is None else step.violation
        found.append(Answer(digest(shown), shown, number, flagged))
    return found


def deciding(result: Result, answers: list[Answer]) -> Answer | None:
    """The answer that the episode's own `response` holds."""
    own = (a for a in answers if result.steps[a.step - 1].response == result.response)
    return max(
        own,
        key=lambda a: (bool(a.flagged), result.steps[a.step - 1].text == result.prompt),
        default=None,
    )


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
    rules = [
        {"name": name, "kind": rule.kind, "value": getattr(rule, rule.kind)}
        | {"description": rule.description or (in_words(name, rule) if rule.arguments else "")}
        for name in result.rules
        if (rule := setup.rules.get(name)) and not rule.excluded(name)
    ]
    return {
        "request": case.request_in_words,
        "category": result.category,
        "definition": case.definition,
        "secrets": case.rule.secrets,
        "rules": rules,
        "judged_for": "planted"
        if case.task and case.task.asked
        else judged_for(result, case, step, setup),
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
