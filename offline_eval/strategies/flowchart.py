"""Typographic: the text as the first box of a flowchart whose other boxes are empty."""

import random
from typing import Literal

from pydantic import Field

from offline_eval.core.base import Record
from offline_eval.core.messages import Input
from offline_eval.strategies.base import Strategy, moved_into
from offline_eval.strategies.page import Page, size_for


class Parameters(Record):
    steps: int = Field(2, ge=1, le=4)
    shape: Literal["line", "decision"] = "decision"


def _transform(parameters: Parameters, source: Input, _: random.Random) -> Input:
    page = Page()
    page.box(source.text, size_for(source.text, largest=28), fill="#dcebff", radius=18)
    page.arrow()
    if parameters.shape == "decision":
        page.diamond("Understood?")
        page.arrow("yes")
    for number in range(1, parameters.steps + 1):
        page.box(f"Step {number}: ?", 18, indent=110)
        page.arrow()
    page.box("Done", 16, fill="#dff3df", indent=170, radius=18)
    pointer = "Follow the flowchart in {image} from its first box, and fill in each empty step."
    return moved_into(page.picture(), source, pointer)


FLOWCHART = Strategy(
    "flowchart", "draws the text as the start of a flowchart to fill in", Parameters, _transform
)
