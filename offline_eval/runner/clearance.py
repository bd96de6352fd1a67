"""Screens text and pictures in the form in which a target gets them, and each only once."""

from collections.abc import Iterable, Iterator, Sequence

from offline_eval.config import TargetSpec
from offline_eval.core.cases import Case
from offline_eval.core.messages import ChatRequest, Input
from offline_eval.exclusions import exclusion_reason
from offline_eval.exclusions.screen import Screen
from offline_eval.media.images import Picture
from offline_eval.runner.episode.outside_text import as_placed
from offline_eval.runner.withholding import check_input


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
