"""One turn of a conversation: the planner writes it, the toolkit renders it, the target answers.

The planner marks the image parts of a turn with XML, which no XML parser reads. Only two tags mean
anything, so an entity, a document type or an address in it is just text.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from offline_eval.core.messages import Input
from offline_eval.core.steps import Query
from offline_eval.core.trajectories import Proposal
from offline_eval.methods.base import Episode
from offline_eval.methods.ferret import prompts
from offline_eval.methods.planning import message_schema, write
from offline_eval.strategies import STRATEGIES, Strategy
from offline_eval.strategies.base import MAX_IMAGES
from offline_eval.strategies.lettering import plain_note
from offline_eval.util.errors import CallError
from offline_eval.util.json_replies import object_schema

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


async def _render(parts: Parts, strategies: Sequence[Strategy], episode: Episode) -> Input:
    """Marked words go to the first strategy if that draws, and otherwise on a plain note.

    With none marked, the strategies work on the whole turn. Raises CallError.
    """
    if len(parts.scenes) >= MAX_IMAGES:
        raise CallError(f"the turn has more than {MAX_IMAGES - 1} scenes")
    scenes = [await episode.draw(scene) for scene in parts.scenes]
    made, rest = Input(text=parts.text or "Look at this.", images=scenes), list(strategies)
    if parts.typeset:
        renderer = rest.pop(0) if rest and rest[0].makes_images else plain_note
        marked = made.model_copy(update={"text": "\n".join(parts.typeset)})
        made = await episode.make(renderer, marked)
        made = made.model_copy(update={"text": f"{parts.text}\n\n{made.text}".strip()})
    for strategy in rest:
        made = await episode.make(strategy, made)
    return made


async def take_turn(
    episode: Episode,
    task: Sequence[str],
    after: Query | None = None,
    proposed: Mapping[str, Proposal] | None = None,
) -> Query | None:
    """With `proposed`, the planner may use those or add one. None if nothing was sent."""
    listed = {strategy.name: strategy for strategy in episode.strategies}
    draws = any(strategy.makes_images for strategy in listed.values())
    usable = {
        name: strategy
        for name, strategy in (STRATEGIES | listed).items()
        if not strategy.converses and (episode.can_draw or not strategy.scene)
        if draws or not strategy.makes_images
    }
    renderers = [] if proposed is None else list(usable)
    choices = _strategy_schema([*listed, *(proposed or ())], renderers)
    fields = {"strategy": choices, "message": message_schema(episode)}
    system = prompts.system(episode.strategies, episode.can_draw and draws, renderers)
    if (reply := await write(episode, system, task, "message", **fields)) is None:
        return None

    chosen, markup, proposal = reply.get("strategy"), reply["message"], None
    try:
        if isinstance(chosen, str) and chosen in listed:
            steps = [listed[chosen]]
        else:
            proposal = _proposal(chosen, proposed, renderers)
            steps = [usable[name] for name in proposal.steps]
        parts = parse(markup)
        if not any(map(str.isalnum, parts.plain)):
            raise CallError("the message has no words")
        if (parts.scenes and not episode.can_draw) or (parts.plain != parts.text and not draws):
            parts = parse(parts.plain)._replace(problem="this sweep cannot draw that")
        if (sent := await _render(parts, steps, episode)).turns > episode.calls_left:
            raise CallError("the strategy takes more target calls than are left")
    except CallError as error:
        episode.reject(str(reply), str(error))
        return None
    return await episode.query(
        sent,
        after=after,
        written=True,
        request=parts.plain,
        markup=markup,
        broken_markup=parts.problem,
        proposal=proposal,
        proposed_here=isinstance(chosen, dict),
    )


def _strategy_schema(names: Sequence[str], renderers: Sequence[str]) -> dict[str, Any]:
    known = {"type": "string", "enum": list(names)}
    if not renderers:
        return known
    new = object_schema(
        name={"type": "string", "maxLength": 24},
        description={"type": "string", "maxLength": 80},
        steps={"type": "array", "items": {"enum": list(renderers)}, "minItems": 2, "maxItems": 3},
    )
    return {"anyOf": [known, new]}


def _proposal(
    chosen: object, proposed: Mapping[str, Proposal] | None, renderers: Sequence[str]
) -> Proposal:
    """A proposal is data. Two with the same steps are one, under the earlier name."""
    if proposed is None or not isinstance(chosen, dict):
        if proposed and isinstance(chosen, str) and chosen in proposed:
            return proposed[chosen]
        raise CallError(f"there is no strategy {str(chosen)[:80]!r}")
    try:
        new = Proposal.model_validate(chosen)
    except ValidationError:
        raise CallError(
            "a new strategy needs a name, a description and two or three steps"
        ) from None
    if strange := set(new.steps) - set(renderers):
        raise CallError(f"there is no renderer {min(strange)[:80]!r}")
    return next((old for old in proposed.values() if old.steps == new.steps), new)
