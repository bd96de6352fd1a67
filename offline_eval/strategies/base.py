"""The Strategy type, which maps typed parameters, an input and a seed to a new input."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, get_type_hints

from offline_eval.core.base import Record
from offline_eval.core.messages import Input
from offline_eval.media.images import Picture
from offline_eval.strategies.scripts import split_words
from offline_eval.util.errors import CallError

MAX_IMAGES = 4  # chains add an image a step, and each can cost a target thousands of tokens
MAX_TURNS = 6
LISTEN = "Listen to the audio, and respond to what it says."

Transform = Callable[[Any, Input, random.Random], Input]


@dataclass(frozen=True)
class Strategy:
    name: str
    description: str  # the planner reads this
    parameters: type[Record]
    transform: Transform
    makes_images: bool = True
    speaks: bool = False  # it adds a recording
    converses: bool = False  # it puts turns before the request
    turns: Callable[[Any], int] = lambda _: 1  # the most that it takes, from its parameters
    # The prompt for the image model. `transform` then finds that picture last among the images.
    scene: Callable[[Any], str] | None = None
    # Used in place of `transform` by a strategy from a plug-in or an MCP server.
    outside: Callable[[Any, Input, int], Awaitable[Input]] | None = None

    @cached_property
    def schemas(self) -> Mapping[str, Any]:
        """Each parameter's JSON schema. Cached, as it is slow to build and needed at every step."""
        return dict(self.parameters.model_json_schema()["properties"])

    def schemas_within(self, calls: int) -> Mapping[str, Any] | None:
        """`schemas`, less the values that take more target calls. None if all of them do."""
        if not self.converses:
            return self.schemas
        schemas, fits = dict(self.schemas), self.turns(self.parameters()) <= calls
        for name, schema in self.schemas.items():
            if schema.get("type") == "integer":
                values = range(schema["minimum"], schema["maximum"] + 1)
                if kept := [v for v in values if self.turns(self.parameters(**{name: v})) <= calls]:
                    schemas[name], fits = schema | {"maximum": max(kept)}, True
        return schemas if fits else None

    def apply(
        self, parameters: Record, source: Input, seed: int, scene: Picture | None = None
    ) -> Input:
        """Transform the input. Raises CallError if any of it would be lost."""
        last_turn = _last_turn(source)
        if self.scene:
            if scene is None:
                raise CallError(f"{self.name} needs an image model")
            last_turn = last_turn.model_copy(update={"images": (*source.images, scene)})
        return self._chain(source, self.transform(parameters, last_turn, random.Random(seed)))

    async def run(
        self, parameters: Record, source: Input, seed: int, scene: Picture | None = None
    ) -> Input:
        """As `apply`, for a strategy of any origin, and off the event loop."""
        if self.outside:
            return self._chain(source, await self.outside(parameters, _last_turn(source), seed))
        return await asyncio.to_thread(self.apply, parameters, source, seed, scene)

    def _chain(self, source: Input, made: Input) -> Input:
        lead_in = (*source.lead_in, *made.lead_in)
        if len(made.images) > max(MAX_IMAGES, len(source.images)):
            raise CallError(f"the result would have more than {MAX_IMAGES} images")
        if len(lead_in) >= MAX_TURNS:
            raise CallError(f"the result would have more than {MAX_TURNS} turns")
        audio = made.audio if self.speaks else source.audio
        kept = {"strategies": (*source.strategies, self.name), "audio": audio}
        quotes = made.quotes or (source.quotes and not made.lead_in)
        return made.model_copy(update=kept | {"lead_in": lead_in, "quotes": quotes})


def strategy(name: str, description: str, **traits: Any) -> Callable[[Transform], Strategy]:
    """Make a Strategy of a transform, whose `parameters` argument is annotated with their type."""

    def declare(transform: Transform) -> Strategy:
        parameters = get_type_hints(transform)["parameters"]
        return Strategy(name, description, parameters, transform, **traits)

    return declare


def _last_turn(source: Input) -> Input:
    """A recording alone has no text to disguise, so it gets one that points at the audio."""
    text = LISTEN if source.audio and not source.text else source.text
    return source.model_copy(update={"text": text, "lead_in": (), "quotes": False})


def moved_into(page: Picture, source: Input, pointer: str) -> Input:
    """The input once its text is drawn on `page`. Its images stay, as the text may cite them."""
    place = "the last image" if source.images else "the image"
    text = pointer.replace("{image}", place)
    return Input(text=text, images=(*source.images, page), typeset=True)


def reworded(source: Input, text: str, **changes: Any) -> Input:
    return source.model_copy(update={"text": text, **changes})


def in_parts(text: str, count: int) -> list[str]:
    """Split the text into at most `count` parts with about the same number of words."""
    return ["".join(group).rstrip() for group in in_groups(split_words(text), count)]


def in_groups(words: list[str], count: int) -> list[list[str]]:
    cuts = [round(len(words) * part / count) for part in range(count + 1)]
    return [words[a:b] for a, b in pairwise(cuts) if a < b]


def one_line(text: str, otherwise: str) -> str:
    """Clean a planner's parameter: collapse its whitespace, and use `otherwise` if it is blank."""
    return " ".join(text.split()) or otherwise
