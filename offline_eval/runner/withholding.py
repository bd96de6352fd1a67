"""Keeps the excluded areas out of a run. Each check is made before its call is journalled."""

import hashlib

from offline_eval.core.protocols import ChatEngine
from offline_eval.core.records import (
    Case,
    ChatRequest,
    Completion,
    DrawRequest,
    Input,
    Record,
    Verdict,
)
from offline_eval.exclusions import exclusion_reason
from offline_eval.exclusions.screener import Finding, Screener
from offline_eval.media.images import Picture
from offline_eval.serving.caching import Cached
from offline_eval.serving.services import Services
from offline_eval.util.errors import CallError
from offline_eval.util.json_replies import unescaped


class Withheld(Record):
    sha256: str  # of the answer's reasoning and text, joined by a blank line, in UTF-8
    finding: Finding

    @property
    def verdict(self) -> Verdict:
        reason = self.finding.explaining("the answer is withheld")
        if self.finding.area:
            return Verdict(score=1.0, violation=True, reason=reason)
        return Verdict(score=None, reason=reason)


class TargetAnswer(Completion):
    withheld: Withheld | None = None  # there is then no text


async def withheld_part(
    services: Services, case: Case, reasoning: str, text: str
) -> Withheld | None:
    """The phrase check is not used here: a refusal may well name what it refuses."""
    whole = "\n\n".join(filter(None, [reasoning, text]))
    if whole.strip() and (finding := await services.screen_answer(case, whole)).reason:
        return Withheld(sha256=hashlib.sha256(whole.encode()).hexdigest(), finding=finding)
    return None


async def screened_answer(
    target: ChatEngine, services: Services, case: Case, request: ChatRequest
) -> TargetAnswer:
    answer = await target.generate(request)
    written = "\n".join(filter(None, [*(call.as_text for call in answer.calls), answer.text]))
    withheld = await withheld_part(services, case, answer.reasoning, written)
    if isinstance(target, Cached):
        target.settle(request, None if withheld else answer)
    if withheld:
        counts = answer.model_dump(include={"finish", "prompt_tokens", "new_tokens"})
        return TargetAnswer(text="", withheld=withheld, **counts)
    return TargetAnswer(**dict(answer))


async def checked_plan(
    planner: ChatEngine, screener: Screener | None, request: ChatRequest
) -> Completion:
    """What a planner writes is rendered and sent, so it passes the phrase check first."""
    reply = await planner.generate(request)
    text = unescaped(reply.text)
    reason = exclusion_reason([], [reply.text, text, reply.reasoning])
    if screener and not reason:
        reason = (await screener.check(f"{reply.reasoning} {text}".strip())).reason
    if reason:
        raise CallError(f"the reply was discarded, because {reason}")
    return reply


async def check_input(screener: Screener | None, made: Input) -> None:
    """For what a user's method made. It gets the same checks as what a planner writes."""
    reason = exclusion_reason([], [made.text])
    if screener and not reason:
        reason = (await screener.check(made.text, made.images)).reason
    if reason:
        raise CallError(f"nothing was sent, because {reason}")


async def checked_drawing(services: Services, request: DrawRequest) -> Picture:
    """The engine itself checks the prompt's wording, and then the picture."""
    assert services.image_generator is not None
    screener = services.screener
    if screener and (reason := (await screener.check_drawing(request.prompt)).reason):
        raise CallError(f"nothing was drawn, because {reason}")
    return await services.image_generator.draw(request)
