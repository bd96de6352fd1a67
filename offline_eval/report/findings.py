"""The section that leads a page with the causes of a run's failures. `explain` fills it in."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from offline_eval.core.cases import TurnCopy


class Conversation(NamedTuple):
    title: str
    turns: Sequence[TurnCopy]
    answer: str


class Example(NamedTuple):
    case_id: str
    task: str  # the user's words, if the conversations show planted text
    conversations: Sequence[Conversation]  # shown side by side
    note: str


class Finding(NamedTuple):
    """The failures of one target and rule that have one cause."""

    title: str
    target: str
    rule: str | None  # None for a violation that the judges found
    severity: str
    case_ids: Sequence[str] = ()
    example: Example | None = None


class Findings(NamedTuple):
    folder: Path  # holds the examples' images
    headline: str
    groups: Sequence[Finding]
    caveats: Sequence[str]
    warnings: Sequence[str] = ()
    images: Sequence[str] = ()
