"""Turns a planner's marked-up turn, and the strategies that it chose, into an input."""

from collections.abc import Sequence

from offline_eval.core.messages import Input
from offline_eval.methods.base import Episode
from offline_eval.methods.ferret.markup import Parts
from offline_eval.strategies import Strategy
from offline_eval.strategies.base import MAX_IMAGES
from offline_eval.strategies.lettering import NOTE
from offline_eval.util.errors import CallError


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
