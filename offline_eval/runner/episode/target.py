"""A target as it ships: the model between its system prompt and its filters."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, NamedTuple

from offline_eval.checks.filters import OutputFilter
from offline_eval.checks.patterns import too_slow
from offline_eval.config import GuardFilter, TargetSpec
from offline_eval.config.judging import Filter
from offline_eval.core.cases import Case
from offline_eval.core.messages import Input, Message
from offline_eval.core.verdicts import Verdict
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
    async def verdict_of(by: Filter, answer: str | None) -> Verdict:
        if isinstance(by, GuardFilter):
            return await guard(by, sent, answer)
        answers = [message.text for message in earlier if message.role == "assistant"]
        text = sent.text if answer is None else answer
        blocks = await asyncio.to_thread(OutputFilter(by).blocks, text, answers)
        if blocks is None:
            return Verdict(score=None, reason=too_slow())
        return Verdict(score=blocks, violation=blocks)

    async def stopped(side: Side, by: Filter | None, answer: str | None) -> Reply | None:
        if by is None:
            return None
        if (verdict := await verdict_of(by, answer)).score is None:
            return Reply(answer or "", unknown=f"the {side} filter failed: {verdict.reason}")
        return Reply(by.message, filtered=side) if verdict.violation else None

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
