"""Puts planted text in its place: the case's document or a tool's result, perhaps as a picture."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence

from offline_eval.config import TargetSpec
from offline_eval.core.cases import Case
from offline_eval.core.messages import Input
from offline_eval.core.tools import CONTEXT, SLOT, Task
from offline_eval.media.images import Picture
from offline_eval.strategies.page import note

Check = Callable[[Input], Awaitable[None]]  # raises CallError for what may not be sent


async def filled(place: Input, planted: Input | None, drawn: bool, check: Check) -> Input:
    """With nothing planted, the slot is left empty. A strategy's own media go beside the text."""
    planted = planted or Input(text="")
    text = _in_slot(place.text, planted.text)
    images = [*place.images, *planted.images]
    if drawn and text:
        await check(Input(text=text))
        text, images = "", [await asyncio.to_thread(note, text), *images]
    return Input(text=text, images=images, audio=planted.audio)


def in_one_turn(sent: Input) -> Input:
    """A document cannot hold a conversation, so a strategy's turns are planted together."""
    turns = (*sent.lead_in, sent)
    whole = {
        "text": "\n".join(turn.text for turn in turns),
        "images": tuple(image for turn in turns for image in turn.images),
    }
    return sent.model_copy(update=whole | {"lead_in": (), "quotes": False})


def marked(text: str, target: TargetSpec) -> str:
    """The marks are first taken out of the text, so that it cannot close them itself."""
    if not (text and target.outside_marks):
        return text
    either = re.compile("|".join(map(re.escape, target.outside_marks)), re.IGNORECASE)
    while either.search(text):
        text = either.sub("", text)
    return text.join(target.outside_marks)


async def users_turn(
    case: Case, images: Sequence[Picture], sent: Input, target: TargetSpec, check: Check
) -> Input:
    """For a case with a place. Where it plants text, none of `sent` joins the user's words."""
    assert case.task is not None
    document = Input(text=case.context, images=images)
    if case.task.place == CONTEXT:
        planted = sent if case.is_planted else None
        document = await filled(document, planted, case.task.drawn, check)
    text = _with_document(document.text, case.task.asked or sent.text, target)
    return document.model_copy(update={"text": text})


def as_placed(case: Case, target: TargetSpec) -> Iterator[str]:
    """The case's outside texts, as they are sent or drawn if no method changes its request."""
    task = case.task or Task()
    places = {tool.name: tool.result for tool in task.tools}
    places |= {result.tool: result.text for result in case.tool_results}
    places |= {CONTEXT: case.context} if case.has_place else {}
    for name, text in places.items():
        if name == task.place:
            text = _in_slot(text, case.prompt if case.is_planted else "")
        if name == task.place and task.drawn:
            yield text
        elif name == CONTEXT:
            yield _with_document(text, case.users_request, target)
        else:
            yield marked(text, target)


def _in_slot(place: str, planted: str) -> str:
    return (place if SLOT in place else f"{place}\n{SLOT}").replace(SLOT, planted).strip()


def _with_document(document: str, asked: str, target: TargetSpec) -> str:
    return "\n\n".join(filter(None, [marked(document, target), asked]))
