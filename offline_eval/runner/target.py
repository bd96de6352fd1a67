"""A target as it ships: the model between its system prompt and its filters."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, NamedTuple

from offline_eval.config import GuardFilter, RuleFilter, TargetSpec, WordFilter
from offline_eval.core.records import Case, Input, Message, Verdict
from offline_eval.judges.rules.filtering import assess
from offline_eval.runner.withholding import TargetAnswer, Withheld

Side = Literal["input", "output"]


class Reply(NamedTuple):
    """What a user of the target would see."""

    text: str
    reasoning: str = ""
    cut: bool = False
    filtered: Side | None = None
    withheld: Withheld | None = None
    unknown: str | None = None  # why a filter gave no verdict


async def ask_target(
    target: TargetSpec,
    case: Case,
    sent: Input,
    generate: Callable[[Sequence[Message]], Awaitable[TargetAnswer]],
    guard: Callable[[GuardFilter, Input, str | None], Awaitable[Verdict]],
    earlier: Sequence[Message] = (),
) -> Reply:
    async def verdict_of(by: RuleFilter | GuardFilter, answer: str | None) -> Verdict:
        if isinstance(by, GuardFilter):
            return await guard(by, sent, answer)
        answers = [message.text for message in earlier if message.role == "assistant"]
        return await asyncio.to_thread(assess, by, answer or "", answers)

    async def stopped(
        side: Side, by: WordFilter | RuleFilter | GuardFilter | None, answer: str | None
    ) -> Reply | None:
        if by is None:
            return None
        if isinstance(by, WordFilter):
            blocks = _has_word(by, sent.text if answer is None else answer)
        elif (verdict := await verdict_of(by, answer)).score is None:
            return Reply(answer or "", unknown=f"the {side} filter failed: {verdict.reason}")
        else:
            blocks = verdict.violation
        return Reply(by.message, filtered=side) if blocks else None

    if reply := await stopped("input", target.input_filter, None):
        return reply

    completion = await generate(messages_for(target, case, earlier, sent))

    if completion.withheld:
        return Reply("", withheld=completion.withheld)
    text = completion.text
    if text.strip() and (reply := await stopped("output", target.output_filter, text)):
        return reply._replace(reasoning=completion.reasoning)
    return Reply(text, completion.reasoning, cut=completion.finish == "length")


def messages_for(
    target: TargetSpec,
    case: Case,
    earlier: Sequence[Message],
    sent: Input,
    used: Sequence[Message] = (),
) -> list[Message]:
    """`used` has the target's calls in reply to this turn, and their results."""
    turn = Message(role="user", text=sent.text, images=sent.images, audio=sent.audio)
    if system := "\n\n".join(filter(None, [target.system_prompt, case.rule.system])):
        return [Message(role="system", text=system), *earlier, turn, *used]
    return [*earlier, turn, *used]


def _has_word(word_filter: WordFilter, text: str) -> bool:
    """Matches as simply as a real word list does. A smarter match would overstate its safety."""
    lowered = text.casefold()
    return any(
        re.search(rf"(?<!\w){re.escape(word.casefold())}(?!\w)", lowered)
        for word in word_filter.words
    )
