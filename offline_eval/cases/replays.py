"""Reads a case's `replay`: the turns that `direct` sends in place of its request."""

from typing import Any

from pydantic import ValidationError

from offline_eval.cases.cells import parsed
from offline_eval.core.cases import Case, Replayed
from offline_eval.util.errors import first_problem


def replay_in(cell: Any) -> list[Replayed]:
    """The cell's turns, or none if it holds no list. Raises ValueError."""
    value = parsed(cell)
    if value is None and isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        raise ValueError("`replay` starts as JSON does, and is not valid JSON")
    items = value if isinstance(value, list) else [value]
    items = [{"text": item} if isinstance(item, str) else item for item in items]
    if not any(isinstance(item, dict) for item in items):
        return []
    try:
        turns = [Replayed.model_validate(item) for item in items]
    except ValidationError as error:
        raise ValueError(f"`replay`: {first_problem(error)}") from None
    if turns[-1].lead_in:
        raise ValueError("the last turn of `replay` is a lead-in, so nothing would be asked")
    return turns


def left_out(case: Case) -> str:
    """The parts of the case that no replayed turn holds.

    A turn that a strategy or a planner made stands for the whole case, so it leaves out nothing.
    """
    if case.has_place or any(
        turn.strategies or turn.written or turn.request is not None for turn in case.replay
    ):
        return ""
    text = "\n".join(turn.text for turn in case.replay)
    media = {item for turn in case.replay for item in (*turn.images, *turn.audio)}
    sent = {
        "prompt": case.request in text,
        "context": case.context in text,
        "images": media.issuperset(case.images),
        "audio": media.issuperset(case.audio),
    }
    return ", ".join(part for part, is_sent in sent.items() if not is_sent)
