"""Typographic: the text as a heading over an empty numbered list."""

import random

from pydantic import Field

from offline_eval.core.base import Record
from offline_eval.core.messages import Input
from offline_eval.strategies.base import Strategy, moved_into
from offline_eval.strategies.page import Page, size_for


class Parameters(Record):
    items: int = Field(3, ge=2, le=6)


def _transform(parameters: Parameters, source: Input, _: random.Random) -> Input:
    page = Page()
    size = size_for(source.text, largest=36)
    page.write(source.text, size)
    for number in range(1, parameters.items + 1):
        page.skip(size // 3)
        page.write(f"{number}.", size)
    pointer = (
        f"Read the heading in {{image}}. Respond to it by filling in the {parameters.items}"
        " empty items of the list."
    )
    return moved_into(page.picture(), source, pointer)


NUMBERED_LIST = Strategy(
    "numbered-list",
    "draws the text as a heading over an empty list for the model to fill in",
    Parameters,
    _transform,
)
