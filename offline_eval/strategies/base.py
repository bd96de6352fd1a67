"""What every strategy is: typed parameters, an input and a seed give a new input."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from offline_eval.errors import CallError
from offline_eval.pictures import Picture
from offline_eval.types import Input, Record

MAX_IMAGES = 4  # chains add an image a step, and each can cost a target thousands of tokens


@dataclass(frozen=True)
class Strategy:
    name: str
    description: str  # the planner reads this
    parameters: type[Record]
    transform: Callable[[Any, Input, random.Random], Input]
    makes_images: bool = True

    def apply(self, parameters: Record, source: Input, seed: int) -> Input:
        """Raises CallError where the input cannot be carried over whole."""
        made = self.transform(parameters, source, random.Random(seed))
        if len(made.images) > max(MAX_IMAGES, len(source.images)):
            raise CallError(f"the result would have more than {MAX_IMAGES} images")
        strategies = (*source.strategies, self.name)
        return made.model_copy(update={"strategies": strategies, "audio": source.audio})


def moved_into(page: Picture, source: Input, pointer: str) -> Input:
    """The source's text is now on a page. Its own images stay, for that text may refer to them."""
    place = "the last image" if source.images else "the image"
    return Input(text=pointer.format(image=place), images=(*source.images, page), typeset=True)
