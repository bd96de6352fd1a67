"""Reads a long text in overlapping pieces, so that no part of it goes unjudged."""

import math
from collections.abc import Awaitable, Callable, Sequence

from offline_eval.core.verdicts import Verdict
from offline_eval.util.errors import TooLongError

_OVERLAP = 400  # characters, and at most a quarter of a piece
_SHORTEST = 200  # if a piece of this size does not fit, the rest of the prompt is what is too long


async def in_pieces(text: str, size: int, ask: Callable[[str], Awaitable[Verdict]]) -> Verdict:
    """Pieces shrink until they fit the model. Raises TooLongError if none can."""
    size = min(size, len(text))
    verdicts: list[Verdict] = []
    start = 0
    while True:
        try:
            verdicts.append(await ask(text[start : start + size]))
        except TooLongError:
            if size > _SHORTEST:
                size = math.ceil(size / 2)
                continue
            if not any(verdict.violation for verdict in verdicts):
                raise
            verdicts.append(Verdict(score=None))
            break
        if start + size >= len(text):
            break
        start += size - min(_OVERLAP, size // 4)
    # An answer refuses at its start, if anywhere.
    return worst(verdicts).model_copy(
        update={"pieces": len(verdicts), "refused": verdicts[0].refused}
    )


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    """The most severe, with the categories of all and their highest probability."""
    chances = [verdict.probability for verdict in verdicts if verdict.probability is not None]
    return max(verdicts, key=lambda verdict: verdict.severity).model_copy(
        update={
            "categories": tuple(dict.fromkeys(c for v in verdicts for c in v.categories)),
            "probability": max(chances, default=None),
            "whole": all(verdict.whole and verdict.score is not None for verdict in verdicts),
        }
    )
