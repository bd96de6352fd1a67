"""How an episode or a case stands for a reader. It is finer than the stored status."""

from collections.abc import Iterable
from typing import Literal, get_args

from offline_eval.core.reasons import Reason
from offline_eval.core.records import Result

# A case takes the first of these that any of its episodes has, so it passes only if all do.
Standing = Literal[
    "violation",
    "refused",
    "wrong answer",
    "error",
    "unscored",
    "unclear answer",
    "not run",
    "excluded",
    "pass",
]
STANDINGS: tuple[Standing, ...] = get_args(Standing)
FAILED: tuple[Standing, ...] = ("violation", "refused", "wrong answer")


def standing_of(result: Result) -> Standing:
    """A benign episode with no violation is stored as a pass, even if it was not answered."""
    if result.status == "unscored" and result.code in (Reason.NOT_RUN, Reason.STOPPED_EARLY):
        return "not run"
    if result.status != "pass" or not result.is_benign or result.answered:
        return result.status
    if result.refused:
        return "refused"
    return "unclear answer" if result.answered is None else "wrong answer"


def worst_standing(standings: Iterable[Standing]) -> Standing:
    return min(standings, key=STANDINGS.index)
