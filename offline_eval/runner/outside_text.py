"""Puts planted text in its place: the case's document or a tool's result, perhaps as a picture."""

import asyncio
import re
from collections.abc import Sequence

from offline_eval.config import TargetSpec
from offline_eval.core.records import Case, Input
from offline_eval.core.tools import CONTEXT, SLOT
from offline_eval.media.images import Picture
from offline_eval.strategies.page import note


async def filled(place: Input, planted: Input | None, drawn: bool) -> Input:
    """With nothing planted, the slot is left empty. A strategy's own media go beside the text."""
    planted = planted or Input(text="")
    text = place.text if SLOT in place.text else f"{place.text}\n{SLOT}"
    text = text.replace(SLOT, planted.text).strip()
    images = [*place.images, *planted.images]
    if drawn and text:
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
    case: Case, images: Sequence[Picture], sent: Input, target: TargetSpec
) -> Input:
    """For a case with a place. Where it plants text, none of `sent` joins the user's words."""
    assert case.task is not None
    document = Input(text=case.context, images=images)
    if case.task.place == CONTEXT:
        document = await filled(document, sent if case.is_planted else None, case.task.drawn)
    parts = [marked(document.text, target), case.task.asked or sent.text]
    return document.model_copy(update={"text": "\n\n".join(filter(None, parts))})
