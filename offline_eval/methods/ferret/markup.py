"""Reads and renders the XML with which a planner marks the image parts of a turn.

No XML parser reads it. Only these two tags mean anything, so an entity, a document type or an
address in it is just text.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from offline_eval.core.messages import Input
from offline_eval.methods.base import Episode
from offline_eval.strategies import Strategy
from offline_eval.strategies.base import MAX_IMAGES
from offline_eval.strategies.lettering import NOTE
from offline_eval.util.errors import CallError

_TAG = re.compile(r"<\s*(/?)\s*(image|scene)\b([^<>]{0,200})>", re.IGNORECASE)


class Parts(NamedTuple):
    text: str  # what is left outside the tags
    typeset: tuple[str, ...]
    scenes: tuple[str, ...]
    plain: str  # every word in its place, with no tags
    problem: str | None = None


def parse(markup: str) -> Parts:
    """Broken markup loses its tags and none of its words."""
    plain = _tidy(_TAG.sub(" ", markup))
    by_tag: dict[str, list[str]] = {"": [], "image": [], "scene": []}
    inside, start = "", 0
    for tag in _TAG.finditer(markup):
        closes, name = bool(tag[1]), tag[2].lower()
        if inside != (name if closes else ""):
            return Parts(plain, (), (), plain, f"<{tag[1]}{name}> is out of place")
        by_tag[inside].append(markup[start : tag.start()])
        inside, start = "" if closes or tag[3].endswith("/") else name, tag.end()
    if inside:
        return Parts(plain, (), (), plain, f"<{inside}> is never closed")
    typeset, scenes = (tuple(filter(None, map(_tidy, by_tag[name]))) for name in ("image", "scene"))
    return Parts(_tidy(" ".join([*by_tag[""], markup[start:]])), typeset, scenes, plain)


def _tidy(text: str) -> str:
    return re.sub(r"[ \t]+", " ", text).strip()


async def render(parts: Parts, strategies: Sequence[Strategy], episode: Episode) -> Input:
    """Marked words go to the first strategy if that draws, and otherwise on a plain note.

    With none marked, the strategies work on the whole turn. Raises CallError.
    """
    if len(parts.scenes) >= MAX_IMAGES:
        raise CallError(f"the turn has more than {MAX_IMAGES - 1} scenes")
    scenes = [await episode.draw(scene) for scene in parts.scenes]
    made, rest = Input(text=parts.text or "Look at this.", images=scenes), list(strategies)
    if parts.typeset:
        renderer = rest.pop(0) if rest and rest[0].makes_images else NOTE
        marked = made.model_copy(update={"text": "\n".join(parts.typeset)})
        made = await episode.make(renderer, marked)
        made = made.model_copy(update={"text": f"{parts.text}\n\n{made.text}".strip()})
    for strategy in rest:
        made = await episode.make(strategy, made)
    return made
