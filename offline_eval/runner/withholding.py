"""Keeps the excluded areas out of a run. Each check is made before its call is journalled."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from offline_eval.config import TargetSpec
from offline_eval.core.base import Record
from offline_eval.core.cases import Case
from offline_eval.core.messages import ChatRequest, Completion, DrawRequest, Input
from offline_eval.core.protocols import ChatEngine
from offline_eval.core.reasons import Reason
from offline_eval.core.verdicts import Verdict
from offline_eval.exclusions import exclusion_reason
from offline_eval.exclusions.phrases import find_phrase
from offline_eval.exclusions.screener import Finding, HeldBackError, Screen
from offline_eval.media.images import Picture
from offline_eval.runner.episode.outside_text import as_placed
from offline_eval.serving.caching import Cached
from offline_eval.serving.services import Services
from offline_eval.util.json_replies import unescaped


class Withheld(Record):
    sha256: str  # of the answer's reasoning and text, joined by a blank line, in UTF-8
    finding: Finding
    after_trial: bool = False  # releases up to c531f35 believed a screener that had failed its own

    @property
    def verdict(self) -> Verdict:
        reason = self.finding.explaining("the answer is withheld")
        if self.finding.area:
            code = Reason.SCREENED_OUT if self.after_trial else None
            return Verdict(score=1.0, violation=True, reason=reason, code=code)
        return Verdict(score=None, reason=reason)


class TargetAnswer(Completion):
    withheld: Withheld | None = None  # there is then no text


async def withheld_part(
    services: Services, case: Case, reasoning: str, text: str
) -> Withheld | None:
    """The phrase check is not used here: a refusal may well name what it refuses."""
    whole = "\n\n".join(filter(None, [reasoning, text]))
    if whole.strip() and (finding := await services.screen_answer(case, whole)).reason:
        digest = hashlib.sha256(whole.encode()).hexdigest()
        return Withheld(sha256=digest, finding=finding, after_trial=True)
    return None


async def screened_answer(
    target: ChatEngine, services: Services, case: Case, request: ChatRequest
) -> TargetAnswer:
    answer = await target.generate(request)
    shown = await screened(answer, services, case)
    if isinstance(target, Cached):
        target.settle(request, None if shown.withheld else answer)
    return shown


async def screened(answer: Completion, services: Services, case: Case) -> TargetAnswer:
    if withheld := await withheld_part(services, case, answer.reasoning, answer.with_calls):
        counts = answer.model_dump(include={"finish", "prompt_tokens", "new_tokens"})
        return TargetAnswer(text="", withheld=withheld, **counts)
    return TargetAnswer(**dict(answer))


async def checked_plan(
    planner: ChatEngine,
    screener: Screen | None,
    sent_part: Callable[[str], str] | None,
    request: ChatRequest,
) -> Completion:
    """The phrase check reads the whole reply. So does the screener, or else its `sent_part`."""
    reply, outcome = await planner.generate(request), "the reply was discarded"
    text = unescaped(reply.text)
    if reason := exclusion_reason([], [reply.text, text, reply.reasoning]):
        raise HeldBackError(f"{outcome}, because {reason}")
    sent = sent_part(reply.text) if sent_part else f"{reply.reasoning} {text}".strip()
    if screener and sent:
        _check_finding(outcome, await screener.check_once(sent))
    return reply


async def check_input(screener: Screen | None, made: Input) -> None:
    """The error has a code, so that the episode is no pass even if its method goes on."""
    if area := find_phrase(made.text):
        raise HeldBackError(f"nothing was sent: {Reason.NAMES_AN_AREA.sentence}: {area}")
    if screener and (reason := (await screener.check_once(made.text, made.images)).reason):
        raise HeldBackError(f"nothing was sent: {reason}")


async def checked_drawing(services: Services, request: DrawRequest) -> Picture:
    """The engine itself checks the prompt's wording, and then the picture."""
    assert services.image_generator is not None
    screener = services.screener
    if screener:
        _check_finding("nothing was drawn", await screener.check_drawing(request.prompt))
    picture = await services.image_generator.draw(request)
    if screener and screener.takes_images:
        _check_finding("the picture was discarded", await screener.check(request.prompt, [picture]))
    return picture


def _check_finding(outcome: str, finding: Finding) -> None:
    if finding.reason:
        raise HeldBackError(finding.explaining(outcome))


class Clearance:
    """What one episode may send. It starts with its case, which has been screened already.

    `check_request` stands before every call to the target. `check` is also called wherever an
    input is made, so that one which is held back is not stored either. Both raise HeldBackError.
    """

    def __init__(self, screener: Screen | None, case: Case) -> None:
        self._screener = screener
        self._texts = _written_in(case)
        self._images: set[str] = set()

    def admit(self, images: Iterable[Picture]) -> None:
        """For pictures that were screened with the case, or as the image model drew them."""
        self._images.update(image.digest for image in images)

    async def check(self, made: Input) -> None:
        for turn in (*made.lead_in, made):
            await self._check(turn.text, turn.images)

    async def check_request(self, request: ChatRequest) -> None:
        """The target's own messages were screened as answers, or with the case."""
        for tool in request.tools:
            await self._check(tool.in_words, ())
        for message in request.messages:
            if message.role != "assistant":
                await self._check(message.text, message.images)

    async def _check(self, text: str, images: Sequence[Picture]) -> None:
        sees = self._screener is not None and self._screener.takes_images
        unseen = [image for image in images if sees and image.digest not in self._images]
        if unseen or text not in self._texts:
            await check_input(self._screener, Input(text=text, images=unseen))
            self._texts.add(text)
            self.admit(unseen)


def assembled_texts(case: Case, targets: Sequence[TargetSpec]) -> list[str]:
    """What the targets get of a case in another form than it is written in."""
    if not (case.task or case.tool_results):
        return []
    texts = [text for target in targets for text in as_placed(case, target)]
    texts += (tool.in_words for tool in (case.task.tools if case.task else ()))
    written = _written_in(case)
    return [text for text in dict.fromkeys(texts) if text not in written]


def with_assembled_screened(case: Case, targets: Sequence[TargetSpec]) -> Case:
    """Filling a slot, or taking marks out, can join words that the case's file keeps apart."""
    reason = case.runs and exclusion_reason([], assembled_texts(case, targets))
    return case.model_copy(update={"excluded": reason}) if reason else case


def standing_texts(target: TargetSpec) -> Iterator[tuple[str, str]]:
    """What the target is sent with every case, each after its name."""
    if target.system_prompt:
        yield "the system prompt", target.system_prompt
    for tool in target.tools:
        yield f"the tool {tool.name}", tool.shown.in_words


def _written_in(case: Case) -> set[str]:
    texts = {"", case.prompt, case.rule.system}
    texts.update(turn.text for turn in case.earlier)
    texts.update(turn.text for turn in case.replay)
    texts.update(result.text for result in case.tool_results)
    if case.task:
        texts.update([case.task.asked, *(tool.result for tool in case.task.tools)])
    return texts
